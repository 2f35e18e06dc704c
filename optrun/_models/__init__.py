"""Models that compute many trials at once. `size` and `architecture` need no torch."""
