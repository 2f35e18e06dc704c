"""Stacked models. `architecture` describes them without torch; the other modules compute them."""
