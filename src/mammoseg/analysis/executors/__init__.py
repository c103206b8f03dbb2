"""Running analysis jobs in worker processes or on a Dask cluster."""
