"""Sweeps and comparisons, from overrides to a finished folder."""
