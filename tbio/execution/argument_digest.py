"""A digest of a Python call's arguments, which decides whether checkpoints belong to the call."""

from pickle import PicklingError
from types import FunctionType
from typing import Any
from uuid import uuid4

import numpy as np
import pandas as pd
from joblib.hashing import NumpyHasher
from torch import Tensor


def compute_argument_digest(arguments: object) -> str:
    """Return a digest of the content of ``arguments``, or a random one if that is unknown."""
    try:
        return str(_ContentHasher("sha1").hash(arguments))
    except (PicklingError, TypeError):
        return uuid4().hex


class _ContentHasher(NumpyHasher):
    """Hashes tables and tensors by value, since their pickles include caches and addresses."""

    def save(self, value: Any) -> None:
        if isinstance(value, type | FunctionType) and value.__module__ == "__main__":
            # A pickle holds only the name, which stays the same when a notebook edits the code.
            raise PicklingError(f"{value.__qualname__} is defined interactively")
        if isinstance(value, pd.DataFrame):
            numbers = value.select_dtypes("number")
            others = [column for _, column in value.select_dtypes(exclude="number").items()]
            value = value.index, value.columns, numbers.to_numpy(float, na_value=np.nan), others
        elif isinstance(value, pd.Series | pd.Index):
            hashes = pd.util.hash_pandas_object(value).to_numpy()
            value = hashes, value.name, value.dtype
        elif isinstance(value, Tensor):
            value = value.numpy(force=True)
        super().save(value)
