"""Batched support vector machine solvers."""
