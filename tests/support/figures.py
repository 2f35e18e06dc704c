"""Reading the panels and the text of a matplotlib figure."""


def panels_in(figure):
    return [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]


def y_labels(figure):
    return [" ".join(panel.get_ylabel().split()) for panel in panels_in(figure)]


def legend_of(figure):
    return [entry.get_text() for legend in figure.subfigs[0].legends for entry in legend.texts]


def ticks_of(axis):
    """Return the place of each tick that is in view, by its label."""
    low, high = axis.get_view_interval()
    places = [place for place in axis.get_majorticklocs() if low <= place <= high]
    return dict(zip(axis.get_major_formatter().format_ticks(places), places, strict=True))


def words_in(figure):
    """Return the figure's title and notes as one line."""
    return " ".join(word for text in figure.texts for word in text.get_text().split())
