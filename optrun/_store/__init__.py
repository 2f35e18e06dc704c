"""The run folder: its plan, summaries, logs, checkpoints and migrations."""
