"""The only reader and writer of the run folder."""
