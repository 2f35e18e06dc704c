"""How options, settings, metrics, presets and roles are declared."""
