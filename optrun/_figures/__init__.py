"""Figures.

What to draw: `standard`, `requested`, `schedule_curves` and `verdicts` each build a `Chart`, with the help of
`panels`, `channels` and `labels`. Drawing it: `drawing`, with `line_styles`, `axes`, `layout` and `style`.
`heat_maps` and `paths` are no line plots, and draw their own panels.
"""
