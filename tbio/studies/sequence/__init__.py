"""The sequence study: classify genes by their DNA."""
