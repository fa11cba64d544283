"""Batched statistics: association scores, metrics and hypothesis tests."""
