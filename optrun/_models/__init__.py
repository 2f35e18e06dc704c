"""Stacked models. `size`, `architecture` and `transformer` need no torch; the other modules compute."""
