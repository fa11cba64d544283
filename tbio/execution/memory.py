"""The thread count and chunk size that fit the free memory and the budget."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from tbio.errors import InputError
from tbio.execution.cgroup import iterate_free_bytes

if TYPE_CHECKING:
    import torch

# A CPU is fastest on chunks that fit its cache, a GPU on chunks that hide its launch latency.
CPU_CHUNK_BYTES, GPU_CHUNK_BYTES, MIN_CHUNK_BYTES = 32 << 20, 4 << 30, 1 << 20
# A task's peak memory in chunks, unless its smallest problem is larger.
CHUNKS_PER_TASK = 16
# Below this, operations are too short to gain from more threads.
_MIN_PARALLEL_CHUNK_BYTES = 4 << 20


def enable_huge_pages() -> None:
    """Give large tensors huge pages. PyTorch reads the variable at its first CPU allocation."""
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def get_used_and_free_bytes(device: "torch.device") -> tuple[int, int]:
    """Return the bytes that this process uses on ``device``, and those still available."""
    if device.type == "cpu":
        free_bytes = min([psutil.virtual_memory().available, *iterate_free_bytes()])
        return psutil.Process().memory_info().rss, free_bytes
    from torch import cuda  # The command line imports this module before PyTorch.

    used_bytes = cuda.memory_allocated(device)
    return used_bytes, cuda.mem_get_info(device)[0] + cuda.memory_reserved(device) - used_bytes


def compute_chunk_plan(
    device: "torch.device", budget: int | None, workers: int, chunk_bytes: int
) -> tuple[int, int]:
    """Return the largest ``workers`` and ``chunk_bytes``, up to the arguments, that fit."""
    used_bytes, free_bytes = get_used_and_free_bytes(device)
    if budget is not None:
        required_bytes = used_bytes + CHUNKS_PER_TASK * MIN_CHUNK_BYTES
        if required_bytes > budget:
            raise InputError(
                f"`memory={budget / 2**30:.3g}GB` is too little: {device} holds "
                f"{used_bytes / 2**30:.3g} GB of code, data and results already. Allow more."
            )
        free_bytes = min(free_bytes, budget - used_bytes)
    free_bytes //= CHUNKS_PER_TASK
    workers = max(1, min(workers, free_bytes // min(chunk_bytes, _MIN_PARALLEL_CHUNK_BYTES)))
    # A power of two seldom changes between starts, so checkpoints stay valid.
    max_bytes = 1 << max(free_bytes // workers, MIN_CHUNK_BYTES).bit_length() - 1
    return workers, min(chunk_bytes, max_bytes)
