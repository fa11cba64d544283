"""The rows of `experiments.bench`: a module for each table of the benchmark page."""
