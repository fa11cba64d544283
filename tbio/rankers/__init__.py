"""Feature rankers: scikit-learn selectors that also rank for many row masks at once."""
