"""Where many graphs run at once: local processes, or a Dask cluster."""
