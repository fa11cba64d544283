"""One thread per task, since small operations gain nothing from intra-op parallelism."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

_THREAD = threading.local()
# Pools by their size, kept because a new thread's first operations take milliseconds.
_IDLE_POOLS: defaultdict[int, list[ThreadPoolExecutor]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_IDLE_POOLS.clear)


def is_in_task() -> bool:
    """Return whether this thread is running a task, whose nested maps must stay local."""
    return getattr(_THREAD, "in_task", False)


@contextmanager
def map_in_threads(
    workers: int, function: Callable[..., Any], *arguments: Sequence[Any]
) -> Iterator[Iterator[Any]]:
    """Yield the results of ``map(function, *arguments)``, with one PyTorch thread per worker."""
    thread_count, was_in_task = torch.get_num_threads(), is_in_task()
    try:
        if min(workers, len(arguments[0])) > 1:
            with _acquire_pool(workers) as pool:
                yield pool.map(function, *arguments)
        else:
            enter_task()
            yield map(function, *arguments)
    finally:
        torch.set_num_threads(thread_count)
        _THREAD.in_task = was_in_task


@contextmanager
def _acquire_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    try:
        pool = _IDLE_POOLS[workers].pop()
    except IndexError:
        pool = ThreadPoolExecutor(workers, initializer=enter_task)
    try:
        yield pool
    except BaseException:
        pool.shutdown(cancel_futures=True)
        raise
    _IDLE_POOLS[workers].append(pool)


def enter_task() -> None:
    """Mark this thread as a worker, and limit it to one PyTorch thread."""
    torch.get_num_threads()  # A thread's first use resets its count to the process's.
    torch.set_num_threads(1)
    _THREAD.in_task = True
