"""What the signature and comparison studies share: baselines, tables and result fields."""
