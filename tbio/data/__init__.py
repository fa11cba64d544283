"""The domain types, and the bundled Golub files."""
