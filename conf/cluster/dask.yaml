# Train on Dask: cluster.workers=N starts a cluster, and cluster.address=tcp://HOST:PORT joins one.
backend: dask
