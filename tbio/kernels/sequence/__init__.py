"""Kernels for biological sequences."""
