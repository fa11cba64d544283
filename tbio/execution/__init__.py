"""Task execution: runtime, memory budgets, checkpoints and Dask clusters."""
