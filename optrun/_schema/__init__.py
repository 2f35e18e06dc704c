"""How options, settings, metrics and presets are declared."""
