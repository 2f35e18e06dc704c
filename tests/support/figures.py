"""Reading the panels and the text of a matplotlib figure."""


def panels_in(figure):
    return [each for each in figure.axes if each.get_label() != "<colorbar>"]


def y_labels(figure):
    return [" ".join(each.get_ylabel().split()) for each in panels_in(figure)]


def legend_of(figure):
    return [each.get_text() for legend in figure.legends for each in legend.texts]


def words_in(figure):
    """Its title and its notes."""
    return " ".join(word for each in figure.texts for word in each.get_text().split())
