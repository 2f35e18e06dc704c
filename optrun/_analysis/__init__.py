"""Results as numbers: the table of trials, pooled seeds, rankings and verdicts. It reads no logs."""
