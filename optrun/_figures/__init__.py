"""Figures.

What to draw: `standard`, `requested`, `schedule_curves`, `sensitivity`, `transfer`, `trends` and `verdicts`
build a `Chart`, with the help of `selection`, `panels`, `channels` and `labels`. Drawing it: `drawing`, with
`line_styles`, `axes`, `layout` and `style`. `heat_maps`, `paths` and the intervals of `verdicts` are no line
plots, and draw their own panels.
"""
