"""Models that compute many trials at once. `size`, `architecture` and `transformer` need no torch."""
