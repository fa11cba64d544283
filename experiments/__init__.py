"""Benchmarks and measurements behind the docs. Run each as ``python -m experiments.NAME``."""

from tbio.execution.memory import enable_huge_pages

enable_huge_pages()  # As the command line does, before PyTorch's first tensor.
