"""A mock GPU, which computes on the CPU and counts launches, transfers and synchronizations.

Its tensors have their own device type, so mixing them with host tensors fails as under CUDA.
It does not model a GPU's speed or rounding, but counts the sums whose rounding varies on one.
"""

import traceback
import weakref
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

import tbio.execution.memory

DEVICE_TYPE = "mock_gpu"
_PACKAGE_DIRECTORY = str(Path(tbio.__file__).parent)
_INDEX_OPS = {"index", "index_put", "index_put_", "_index_put_impl_"}
_COPY_OPS = {"_to_copy", "copy_"}
_MATMUL_OPS = {"mm", "bmm", "mv", "dot", "addmm", "addmm_", "addmv", "baddbmm", "baddbmm_"}
_NO_LAUNCH_OPS = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view", "resize_"}
_SYNCHRONIZING_OPS = {
    "_linalg_check_errors",
    "_linalg_eigh",
    "_linalg_svd",
    "linalg_lstsq",
    "masked_scatter",
}


@dataclass
class OperationCounts:
    """Kernel launches, bytes, and synchronizations (host reads, and copies in either direction)."""

    launches: int = 0
    synchronizations: int = 0
    unordered_sums: int = 0
    uploaded: int = 0
    downloaded: int = 0
    held: int = 0
    peak: int = 0
    locations: dict[str, Counter] = field(default_factory=lambda: defaultdict(Counter))


class MockGpuTensor(torch.Tensor):
    """Wraps a CPU tensor, and reports the mock GPU as its device."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values: torch.Tensor):
        layout = values.shape, values.stride(), values.storage_offset()
        wrapper = cls._make_wrapper_subclass(
            cls, *layout, dtype=values.dtype, device=f"{DEVICE_TYPE}:0"
        )
        wrapper.values_on_host = values
        return wrapper

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _MockGpuMode.current.run(operation, args, kwargs or {})

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("A tensor on the GPU must be moved to the CPU before NumPy reads it.")
        return self.detach().cpu().numpy()


def _map_tensors(function, value):
    if isinstance(value, list | tuple):
        return type(value)([_map_tensors(function, item) for item in value])
    return function(value) if isinstance(value, torch.Tensor) else value


class _MockGpuMode(TorchDispatchMode):
    current: "_MockGpuMode"

    def __init__(self, locate: bool) -> None:
        super().__init__()
        self.counts, self.locate, self.storages = OperationCounts(), locate, weakref.WeakSet()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return self.run(operation, args, kwargs or {})

    def run(self, operation, args, kwargs):
        on_gpu, on_host = {}, []

        def unwrap(tensor):
            if isinstance(tensor, MockGpuTensor):
                on_gpu[id(tensor.values_on_host)] = tensor
                return tensor.values_on_host
            if tensor.layout == torch.strided:
                on_host.append(tensor)
            else:  # A sparse matrix cannot be wrapped, and counts as on the GPU.
                on_gpu[id(tensor)] = tensor
            return tensor

        host_args = _map_tensors(unwrap, args)
        host_kwargs = {key: _map_tensors(unwrap, value) for key, value in kwargs.items()}
        target = host_kwargs.get("device")
        to_gpu = bool(on_gpu) if target is None else target.type == DEVICE_TYPE
        if not on_gpu and not to_gpu:
            return operation(*args, **kwargs)
        if target is not None:
            host_kwargs["device"] = torch.device("cpu")
        self._count_operation(operation, args, kwargs, bool(on_gpu), on_host, to_gpu)
        if _is_unordered_sum(operation, host_args):
            self._increment_counter("unordered_sums")
        result = operation(*host_args, **host_kwargs)
        if operation.overloadpacket.__name__ == "copy_":
            result = args[0]
        elif to_gpu:
            result = _map_tensors(
                lambda values: self._wrap_tensor(values, on_gpu.get(id(values))), result
            )
        return result

    def _wrap_tensor(self, values: torch.Tensor, written: MockGpuTensor | None) -> MockGpuTensor:
        if values.layout != torch.strided:
            return values
        storage = values.untyped_storage()
        if storage not in self.storages:
            self.storages.add(storage)
            self._track_allocation(storage.nbytes())
            weakref.finalize(storage, self._track_allocation, -storage.nbytes())
        if written is None:
            return MockGpuTensor(values)
        if (written.shape, written.stride()) != (values.shape, values.stride()):
            written.data = MockGpuTensor(values)
        return written

    def _track_allocation(self, size: int) -> None:
        self.counts.held += size
        self.counts.peak = max(self.counts.peak, self.counts.held)

    def _count_operation(
        self, operation, args, kwargs, from_gpu: bool, on_host: list, to_gpu: bool
    ):
        name = operation.overloadpacket.__name__
        if name in _COPY_OPS:
            source = args[name == "copy_"]
            to_gpu = isinstance(args[0], MockGpuTensor) if name == "copy_" else to_gpu
            if isinstance(source, MockGpuTensor) != to_gpu:
                return self._record_transfer("uploaded" if to_gpu else "downloaded", source)
        elif from_gpu:
            for tensor in on_host:
                if tensor.dim() or tensor is kwargs.get("out"):
                    if name not in _INDEX_OPS or not isinstance(args[0], MockGpuTensor):
                        raise RuntimeError(f"{name} got tensors of both the host and the GPU.")
                    self._record_transfer("uploaded", tensor)
        if name in _MATMUL_OPS and not args[0].is_floating_point():
            raise RuntimeError(f"CUDA has no {name} of integers.")
        if _is_synchronizing(operation, name, args, kwargs):
            self._increment_counter("synchronizations")
        if not operation.is_view and name not in _NO_LAUNCH_OPS:
            self._increment_counter("launches")
        return None

    def _record_transfer(self, direction: str, tensor: torch.Tensor) -> None:
        self._increment_counter(direction, tensor.numel() * tensor.element_size())
        self._increment_counter("synchronizations")

    def _increment_counter(self, counter_name: str, amount: int = 1) -> None:
        vars(self.counts)[counter_name] += amount
        for frame, line in traceback.walk_stack(None) if self.locate else ():
            if frame.f_code.co_filename.startswith(_PACKAGE_DIRECTORY):
                location = f"{frame.f_code.co_filename[len(_PACKAGE_DIRECTORY) + 1 :]}:{line}"
                self.counts.locations[counter_name][location] += amount
                break


def _is_synchronizing(operation, name: str, args, kwargs) -> bool:
    """Return whether the host must wait for the device, such as for the result's size."""
    if name in _INDEX_OPS:
        is_scalar_fill = name != "index" and not args[2].dim() and len(args[1]) == 1
        return not is_scalar_fill and any(
            index is not None and index.dtype == torch.bool for index in args[1]
        )
    dynamic_tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
    has_output_size = kwargs.get("output_size") is not None
    return name in _SYNCHRONIZING_OPS or (
        not has_output_size and bool(dynamic_tags.intersection(operation.tags))
    )


def _is_unordered_sum(operation, args) -> bool:
    """Return whether CUDA's atomic additions could round this call differently in each run."""
    name = operation.overloadpacket.__name__.removesuffix("_")
    if name == "bincount":
        return len(args) > 1 and args[1] is not None and bool(args[1].frac().any())
    if name not in ("index_add", "scatter_add") or not args[0].is_floating_point():
        return False
    target, dimension, index, source = args
    # Whole numbers add exactly, and two terms commute.
    term_counts = getattr(target.ne(0).long(), name)(dimension, index, source.ne(0).long())
    return bool(source.frac().any() and (term_counts > 2).any())


class _HostGenerator(torch.Generator):
    def __new__(cls, device=None):
        return super().__new__(cls)


@cache
def _register_backend() -> None:
    _setup_privateuseone_for_python_backend(DEVICE_TYPE)
    # Otherwise torch.tensor moves its data beneath the dispatcher, bypassing the mock GPU.
    torch._C._set_only_lift_cpu_tensors(True)


@contextmanager
def use_mock_gpu(gigabytes: float, locate: bool = False) -> Iterator[OperationCounts]:
    """Make ``device="mock_gpu"`` a GPU with ``gigabytes`` of memory, on this thread.

    The backend's registration is permanent, so use a process that has no other accelerator.
    """
    _register_backend()
    mode = _MockGpuMode.current = _MockGpuMode(locate)
    original_query, counts = tbio.execution.memory.get_used_and_free_bytes, mode.counts

    def held_and_free(device):
        on_gpu = counts.held, int(gigabytes * 2**30) - counts.held
        return on_gpu if device.type == DEVICE_TYPE else original_query(device)

    with (
        patch("tbio.execution.device.list_gpus", lambda: [DEVICE_TYPE, f"{DEVICE_TYPE}:0"]),
        patch("tbio.execution.device.probe_gpu", lambda _: None),
        patch("tbio.execution.memory.get_used_and_free_bytes", held_and_free),
        patch("torch.Generator", _HostGenerator),
        torch.autograd.set_multithreading_enabled(False),
        mode,
    ):
        yield counts
