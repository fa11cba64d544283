"""Pickling for the network, with tensors moved to the receiver's device. Never used for files.

Dask's own serializers reject CUDA tensors and discard strides, on which the last bits of sums
depend.
"""

import io
import pickle
from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import cloudpickle
import torch
from numpy.typing import NDArray
from torch import Tensor

# A view that spans more than this multiple of its element count is copied first.
_MAX_SPAN_RATIO = 4
_GPU = "gpu"

# The tensors and dataclass instances of one pickle, by their index in its memo.
SharedObjects = Mapping[int, Any]


class _Pickler(cloudpickle.Pickler):
    indices_by_id: Mapping[int, int]

    def persistent_id(self, item: Any) -> int | str | None:
        is_gpu = type(item) is torch.device and item.type != "cpu"
        return _GPU if is_gpu else self.indices_by_id.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        if type(item) is Tensor and item.layout == torch.strided and not item.requires_grad:
            return _reduce_tensor(item)
        return super().reducer_override(item)


def dump_message(value: object, shared: SharedObjects) -> tuple[bytes, SharedObjects]:
    """Return the pickle of ``value`` and its objects. Those in ``shared`` are only referenced."""
    pickler = _Pickler(stream := io.BytesIO(), protocol=5)
    pickler.indices_by_id = {id(item): index for index, item in shared.items()}
    pickler.dump(value)
    return stream.getvalue(), _select_shared(dict(pickler.memo.copy().values()))


class _Unpickler(pickle.Unpickler):
    references: Mapping[int | str, Any]

    def persistent_load(self, reference: Any) -> Any:
        return self.references[reference]


def load_message(
    message: bytes, shared: SharedObjects, device: torch.device
) -> tuple[Any, SharedObjects]:
    """Invert `dump_message`, with ``device`` in place of any GPU."""
    unpickler = _Unpickler(io.BytesIO(message))
    unpickler.references = dict([*shared.items(), (_GPU, device)])
    return unpickler.load(), _select_shared(unpickler.memo.copy())


def _select_shared(memo: Mapping[int, Any]) -> SharedObjects:
    return {i: item for i, item in memo.items() if type(item) is Tensor or is_dataclass(type(item))}


def _reduce_tensor(tensor: Tensor) -> Any:
    if _count_span(tensor) > _MAX_SPAN_RATIO * tensor.numel():
        tensor = tensor.clone()
    memory = tensor.as_strided([_count_span(tensor)], [1]).view(torch.uint8).numpy(force=True)
    return _build_tensor, (memory, tensor.device, tensor.dtype, [*tensor.shape], tensor.stride())


def _count_span(tensor: Tensor) -> int:
    """Return the number of storage elements from a tensor's first element to its last."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((length - 1) * stride for length, stride in steps) if tensor.numel() else 0


def _build_tensor(
    memory: NDArray[Any], device: torch.device, dtype: torch.dtype, shape: Any, strides: Any
) -> Tensor:
    flat = torch.tensor(memory, device=device).as_strided([len(memory)], [1])
    return flat.view(dtype).as_strided(shape, strides)
