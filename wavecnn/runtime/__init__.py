"""Execution: the predictor interface, slice windows, tiling, threads and Dask clusters."""
