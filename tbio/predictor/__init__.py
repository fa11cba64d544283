"""Predictors, their input checks and their storage format."""
