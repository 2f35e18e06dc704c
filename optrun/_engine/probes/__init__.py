"""What `train.probes` measures. Each name in `_metrics.PROBES` is a module with `measure(moment)`."""
