"""Batched logistic regression and multilayer perceptron kernels."""
