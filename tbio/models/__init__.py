"""Classifiers: scikit-learn estimators that also score many folds and prefixes at once."""
