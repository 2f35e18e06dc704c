"""What every layer needs, and that knows nothing of training: errors, files, limits and the like."""
