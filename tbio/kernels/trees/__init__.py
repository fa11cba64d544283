"""Batched decision tree and random forest kernels."""
