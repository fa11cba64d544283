"""Tensors in, tensors out, on the device of the inputs; no files, names or configuration."""
