"""The comparison study: any rankers by any models, on the same folds."""
