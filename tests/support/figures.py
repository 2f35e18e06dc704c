"""Reading the panels and the text of a matplotlib figure."""


def panels_in(figure):
    return [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]


def y_labels(figure):
    return [" ".join(panel.get_ylabel().split()) for panel in panels_in(figure)]


def legend_of(figure):
    return [entry.get_text() for legend in figure.legends for entry in legend.texts]


def words_in(figure):
    """Return the figure's title and notes as one line."""
    return " ".join(word for text in figure.texts for word in text.get_text().split())
