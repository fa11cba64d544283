"""The prioritisation study: the terms associated with known genes, and ranked candidates."""
