"""Tasks on a Dask cluster. Only a `Runtime` that is given an address imports this."""
