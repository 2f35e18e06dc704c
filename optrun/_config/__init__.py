"""From overrides to checked trials. All knowledge of Hydra is in this package."""
