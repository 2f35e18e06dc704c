"""Stacked models. `size` and `architecture` describe them without torch; the other modules compute them."""
