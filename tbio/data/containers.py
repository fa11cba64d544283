"""Conversion of AnnData objects and sparse matrices, without importing anndata."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from tbio.data.names import require_name
from tbio.data.patients import INDEPENDENT
from tbio.errors import InputError

_SAMPLE_PARAMETERS = ("y", "groups", "tissues", "batches", "time", "event")


def convert_containers(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return a function's ``arguments`` with a dense ``X`` and without ``layer``.

    For an AnnData ``X``, names are replaced by the columns of its ``obs``, or of ``var`` for
    ``genes``.
    """
    converted = dict(arguments)
    X, layer = converted["X"], converted.pop("layer", None)
    if not all(hasattr(type(X), name) for name in ("obs", "var", "layers")):
        if layer is not None:
            raise InputError(f"`layer={layer}` needs an AnnData `X`, not a {type(X).__name__}.")
        return converted | {"X": _to_dense(X)}
    matrix, var = _select_layer(X, layer)
    # Slicing loads a matrix that is backed by a file.
    values = np.asarray(_to_dense(matrix[:]))
    converted["X"] = pd.DataFrame(values, X.obs.index, var.index, copy=False)
    for parameter in converted.keys() & _SAMPLE_PARAMETERS:
        value = converted[parameter]
        if not (parameter == "groups" and isinstance(value, str) and value == INDEPENDENT):
            converted[parameter] = _resolve_column(value, X.obs, "obs", parameter)
    if "genes" in converted:
        converted["genes"] = _resolve_column(converted["genes"], var, "var", "genes")
    names = converted.get("covariates")
    names = [names] if isinstance(names, str) else names
    if isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names):
        columns = [_resolve_column(name, X.obs, "obs", "covariates") for name in names]
        converted["covariates"] = pd.concat(columns, axis=1)
    return converted


def _to_dense(matrix: Any) -> Any:
    return matrix.toarray() if hasattr(type(matrix), "toarray") else matrix


def _select_layer(adata: Any, layer: str | None) -> tuple[Any, pd.DataFrame]:
    """Return the matrix that ``layer`` names, and the ``var`` of its columns."""
    layers = {name: (matrix, adata.var) for name, matrix in adata.layers.items() if name}
    for name, source in (("X", adata), ("raw", adata.raw)):
        if source is not None and source.X is not None:
            layers.setdefault(name, (source.X, source.var))
    name = layer or "X"
    return layers[require_name(name, layers, f"The AnnData object has no `layer={name}`.")]


def _resolve_column(value: Any, table: pd.DataFrame, table_name: str, parameter: str) -> Any:
    """Replace a column name, or those in a `Survival` or `Continuous`, by the column."""
    if is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in fields(value) if field.name != "event_label"]
        columns = {
            name: _resolve_column(getattr(value, name), table, table_name, name) for name in names
        }
        return replace(value, **columns)
    if not isinstance(value, str):
        return value
    message = f"`{parameter}` names '{value}', which is not a column of {table_name}."
    column = table[require_name(value, table.columns, message)]
    # AnnData stores text as categories, which a subset of its samples may not all use.
    is_text = isinstance(column.dtype, pd.CategoricalDtype) and not column.dtype.ordered
    return column.astype("str") if is_text and column.cat.categories.dtype.kind == "O" else column
