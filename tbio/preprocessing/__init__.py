"""Feature extraction from raw input."""
