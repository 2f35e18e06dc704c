"""What `train.probes` measures. Each name in `metrics.PROBES` is a module with `measure(moment)`."""
