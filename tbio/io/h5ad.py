"""AnnData files: ``X`` or a layer, with ``obs`` and ``var`` as sample and feature annotations."""

import sys

import pandas as pd
import pyarrow as pa

from tbio.data.names import require_name
from tbio.errors import InputError
from tbio.io import limits
from tbio.io.matrix import Matrix
from tbio.io.streams import FilePath, translate_read_errors
from tbio.io.text_cells import build_frame, clean_column


def read_h5ad(path: FilePath, layer: str | None = None) -> Matrix:
    """Read ``X``, a named layer or ``raw`` of an AnnData file, with samples in rows."""
    try:
        import h5py
        from anndata.io import read_elem
    except ImportError:
        hint = "To read AnnData, run in a clone of tbio: pip install '.[h5ad]'"
        if sys.version_info >= (3, 15):
            hint = "anndata needs h5py, which has no build for Python 3.15. Use Python 3.14."
        raise InputError(f"{path} is an HDF5 file. {hint}") from None
    with translate_read_errors(path) as file, h5py.File(file, "r") as store:
        keys = {"X": "X", "raw": "raw/X"} | {n: f"layers/{n}" for n in store.get("layers", ())}
        keys = {name: key for name, key in keys.items() if key in store} or {"X": "X"}
        key = keys[require_name(layer or "X", keys, f"{path} has no `layer={layer or 'X'}`.")]
        try:
            shape = store[key].attrs["shape"] if "shape" in store[key].attrs else store[key].shape
            limits.check_limit(path, int(shape[0]) * int(shape[1]), limits.MAX_CELLS, "cells")
            samples = _convert_to_text(read_elem(store["obs"]))
            features = _convert_to_text(read_elem(store["raw/var" if key == "raw/X" else "var"]))
            array = read_elem(store[key])
            array = array.astype(float).toarray() if hasattr(array, "toarray") else array
            values = pd.DataFrame(array, samples.index, features.index, float, copy=False)
        except InputError:
            raise
        except (KeyError, ValueError, TypeError, AttributeError, RuntimeError) as error:
            raise InputError(
                f"{path} is no AnnData file with X, obs and var ({str(error)[:200]}). Write it "
                "with anndata 0.8 or later."
            ) from None
    return Matrix(values, samples, features)


def _convert_to_text(frame: pd.DataFrame) -> pd.DataFrame:
    columns = (pa.chunked_array([pa.array(cells.astype(object))]) for _, cells in frame.items())
    ids = pd.Index(frame.index, dtype="str").str.strip().rename(None)
    return build_frame(frame.columns, map(clean_column, columns), ids)
