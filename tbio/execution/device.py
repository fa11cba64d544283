"""Device selection, float32 precision and out-of-memory detection."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch

from tbio.errors import InputError

# PyTorch raises OutOfMemoryError only from its CUDA caching allocator.
_ALLOCATION_FAILURE = re.compile(
    r"out of memory|can't allocate memory|not enough memory|_ALLOC(ATION)?_FAILED|bad_alloc"
)
_PROBE_SIZE = 256
# Exact in float32, but not in the 10-bit mantissa of TF32.
_PROBE_VALUE = 1 + 2**-16


def list_gpus() -> list[str]:
    """Return the names of the visible GPUs, which may include unusable ones."""
    count = torch.cuda.device_count()
    return ["cuda", *(f"cuda:{index}" for index in range(count))] if count else []


@contextmanager
def use_full_precision() -> Iterator[None]:
    """Disable TF32 and bfloat16 in float32 matrix products, and restore the caller's setting."""
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]  # type: ignore[attr-defined]
    reduced = [
        (backend, backend.fp32_precision)
        for backend in backends
        if backend.fp32_precision not in ("ieee", "none")
    ]
    for backend, _ in reduced:
        backend.fp32_precision = "ieee"
    try:
        yield
    finally:
        for backend, precision in reduced:
            backend.fp32_precision = precision


@cache
def probe_gpu(name: str) -> str | None:
    """Run a matrix product on GPU ``name``, and return why it is unusable, or None."""
    try:
        with warnings.catch_warnings(action="ignore"), use_full_precision():
            matrix = torch.full((_PROBE_SIZE, _PROBE_SIZE), _PROBE_VALUE, device=name).float()
            is_exact = torch.equal(matrix @ torch.eye(_PROBE_SIZE).to(matrix), matrix)
    except Exception as error:  # The type depends on the driver and on PyTorch's build.
        return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return None if is_exact else "the environment forces TF32 (unset NVIDIA_TF32_OVERRIDE)"


def resolve_device(name: str | torch.device) -> torch.device:
    """Convert ``auto``, ``cpu``, ``cuda`` or ``cuda:N`` to a device that works."""
    name = str(name).lower()
    if name == "cpu":
        return torch.device(name)
    gpus = list_gpus()
    if name == "auto":
        usable = next((gpu for gpu in gpus if probe_gpu(gpu) is None), "cpu")
        if gpus and usable == "cpu":
            warnings.warn(
                f"Using the CPU, as the GPU is unusable: {probe_gpu(gpus[0])}.", stacklevel=1
            )
        return torch.device(usable)
    if name not in gpus:
        raise InputError(
            f"`device={name}` is not available: PyTorch sees {len(gpus[1:]) or 'no'} CUDA GPU. "
            f"Use auto or {', '.join(['cpu', *gpus])}."
        )
    if reason := probe_gpu(name):
        raise InputError(f"`device={name}` is unusable: {reason}. Use `device=cpu`.")
    return torch.device(name)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether ``error`` is an allocation failure on any device."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or (
        isinstance(error, RuntimeError) and bool(_ALLOCATION_FAILURE.search(str(error)))
    )
