"""The pipelines: plain functions, data in and a result object out."""
