"""One scenario run over a grid of values, on this machine or on a Dask cluster."""
