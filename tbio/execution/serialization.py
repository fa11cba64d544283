"""The storage format of results: a SHA-256, then JSON and arrays in NumPy's zip. No pickle."""

import hashlib
import io
import json
import sys
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

# The fixed cost of writing a value or an array, as an equivalent byte count.
_VALUE_BYTES, _ARRAY_BYTES = 50, 2000
_DIGEST_BYTES = hashlib.sha256().digest_size
_SEQUENCES = {"list": list, "tuple": tuple}


class _NotSerializableError(Exception):
    """A result is too large, or contains a type that does not round-trip."""


def serialize_result(result: object, max_bytes: float) -> bytes | None:
    """Return ``result`` as bytes, or None if it exceeds ``max_bytes`` or is not plain data."""
    encoder = _Encoder(max_bytes)
    try:
        tree = encoder.encode_value(result)
    except _NotSerializableError:
        return None
    arrays = [
        np.frombuffer(json.dumps(tree).encode(), np.uint8),
        *map(_to_contiguous, encoder.arrays),
    ]
    stream = io.BytesIO()
    np.savez(stream, *arrays)
    content = stream.getbuffer()
    return hashlib.sha256(content).digest() + content


def deserialize_result(content: bytes) -> Any:
    """Invert `serialize_result`. Raise ValueError if ``content`` does not match its checksum."""
    stream = io.BytesIO(content)
    # The zip's CRCs do not cover its directory, which lists the arrays.
    if hashlib.sha256(memoryview(content)[_DIGEST_BYTES:]).digest() != stream.read(_DIGEST_BYTES):
        raise ValueError("The serialized result does not match its SHA-256.")
    with np.load(stream, allow_pickle=False) as archive:
        tree, *arrays = (archive[f"arr_{index}"] for index in range(len(archive)))
    return _decode_value(json.loads(tree.tobytes()), arrays)


def _sort_axes(array: Tensor | NDArray[Any]) -> list[int]:
    """Return the axes in memory order, on which the last bits of sums depend."""
    strides = array.stride() if isinstance(array, Tensor) else array.strides
    return sorted(range(array.ndim), key=lambda axis: -strides[axis])


def _to_contiguous(array: Tensor | NDArray[Any]) -> NDArray[Any]:
    values = array.numpy(force=True) if isinstance(array, Tensor) else array
    return np.asarray(values.transpose(_sort_axes(array)), order="C")


@dataclass
class _Encoder:
    bytes_left: float
    arrays: list[Tensor | NDArray[Any]] = field(default_factory=list)
    _indices: dict[int, int] = field(default_factory=dict)

    def encode_value(self, value: Any) -> Any:
        """Return a JSON scalar, or a list of a type tag and the encoded parts."""
        self._charge_bytes(_VALUE_BYTES)
        kind = type(value)
        if value is None or kind in (bool, int, float, str):
            return value
        if kind is Tensor and value.layout == torch.strided and value.dtype != torch.bfloat16:
            return ["tensor", *self._add_array(value), str(value.device)]
        if kind is np.ndarray and not value.dtype.hasobject:
            return ["array", *self._add_array(value)]
        name, *parts = _split_value(value)
        return [name, *map(self.encode_value, parts)]

    def _add_array(self, array: Tensor | NDArray[Any]) -> tuple[int, list[int]]:
        if id(array) not in self._indices:
            self._charge_bytes(array.nbytes + _ARRAY_BYTES)
            self._indices[id(array)] = len(self.arrays)
            self.arrays.append(array)
        return self._indices[id(array)], _sort_axes(array)

    def _charge_bytes(self, n_bytes: int) -> None:
        self.bytes_left -= n_bytes
        if self.bytes_left < 0:
            raise _NotSerializableError


def _split_value(value: Any) -> list[Any]:
    kind = type(value)
    if kind in _SEQUENCES.values():
        return [kind.__name__, *value]
    if kind is dict:
        return ["dict", *value.items()]
    if isinstance(value, np.generic):
        return ["number", np.asarray(value)]
    if kind is np.ndarray and value.dtype == object:
        return ["objects", value.shape, *value.flat]
    if kind is pd.RangeIndex:
        return ["range", value.start, value.stop, value.step, value.name]
    if kind in (pd.Index, pd.Series) and (
        isinstance(value.dtype, np.dtype) or value.dtype == "str"
    ):
        arguments = value.to_numpy(), str(value.dtype), value.name
        return ["index", *arguments] if kind is pd.Index else ["series", *arguments, value.index]
    if kind is pd.DataFrame:
        columns = (column.reset_index(drop=True) for _, column in value.items())
        return ["frame", value.index, value.columns, *columns]
    if is_dataclass(value) and _find_dataclass(kind.__module__, kind.__qualname__) is kind:
        state = {item.name: getattr(value, item.name) for item in fields(value)}
        return ["dataclass", kind.__module__, kind.__qualname__, state]
    raise _NotSerializableError


def _find_dataclass(module: str, name: str) -> Any:
    """Return the named class if it is a dataclass of an imported tbio module, or else None."""
    candidate = getattr(sys.modules.get(module), name, None) if module.startswith("tbio.") else None
    return candidate if is_dataclass(candidate) else None


def _decode_value(tree: Any, arrays: list[NDArray[Any]]) -> Any:
    if not isinstance(tree, list):
        return tree
    kind, *parts = tree
    if kind in ("array", "tensor"):
        array = arrays[parts[0]].transpose(np.argsort(parts[1]))
        return array if kind == "array" else torch.from_numpy(array).to(parts[2], copy=True)
    match [kind, *(_decode_value(part, arrays) for part in parts)]:
        case ["list" | "tuple", *items]:
            return _SEQUENCES[kind](items)
        case ["dict", *items]:
            return dict(items)
        case ["number", array]:
            return array[()]
        case ["objects", shape, *items]:
            return np.fromiter(items, object, len(items)).reshape(shape)
        case ["range", start, stop, step, name]:
            return pd.RangeIndex(start, stop, step, name=name)
        case ["index", values, dtype, name]:
            return pd.Index(values, dtype, name=name, tupleize_cols=False)
        case ["series", values, dtype, name, index]:
            return pd.Series(values, index, dtype, name)
        case ["frame", index, labels, *columns]:
            frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)))
            return frame.set_axis(index).set_axis(labels, axis=1)
        case ["dataclass", module, name, state]:
            instance = object.__new__(_find_dataclass(module, name))
            vars(instance).update(state)
            return instance
    raise ValueError(f"unknown kind {kind}")
