"""Forked worker processes, for tasks that make too many short calls to share an interpreter lock.

A fork inherits the function and its inputs, and shares their memory. Only results are copied.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from threadpoolctl import threadpool_limits

from tbio.execution.threads import enter_task, is_in_task

# In a worker process: the function, and the arguments of each task.
_job: tuple[Callable[..., Any], list[tuple[Any, ...]]]


def can_fork() -> bool:
    """Return whether this thread may fork: on Linux, with no task running beside it."""
    return (
        sys.platform == "linux"
        and threading.current_thread() is threading.main_thread()
        and not is_in_task()
        and not multiprocessing.current_process().daemon
    )


@contextmanager
def map_in_processes(
    workers: int, function: Callable[..., Any], *arguments: Sequence[Any]
) -> Iterator[Iterator[Any]]:
    """Yield the results of ``map(function, *arguments)``. Leaving the context ends the workers."""
    tasks, pipe = list(zip(*arguments, strict=True)), os.pipe()
    pool = ProcessPoolExecutor(
        workers, multiprocessing.get_context("fork"), _start_worker, (function, tasks, *pipe)
    )
    try:
        # Python warns of any other thread, but the pools of tbio and its libraries are idle.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            futures = [pool.submit(_run_task, index) for index in range(len(tasks))]
        yield (_load_result(futures.pop(0).result()) for _ in tasks)
    except BrokenProcessPool:
        # The kernel kills the largest process when memory runs out.
        raise MemoryError("A worker process was killed.") from None
    finally:
        for descriptor in pipe:
            os.close(descriptor)
        pool.shutdown()


def _start_worker(
    function: Callable[..., Any], tasks: list[tuple[Any, ...]], read_end: int, write_end: int
) -> None:
    global _job
    _job = function, tasks

    def exit_at_end_of_file() -> None:
        os.read(read_end, 1)
        os._exit(0)

    # The parent now holds the only write end, which also closes if the parent is killed.
    os.close(write_end)
    threading.Thread(target=exit_at_end_of_file, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # OpenMP deadlocks in a fork that uses more than one thread.
    threadpool_limits(1)
    enter_task()


def _run_task(index: int) -> bytes:
    function, tasks = _job
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = function(*tasks[index])
    # Pickled here, since the pool's own pickler would move each tensor to shared memory.
    return pickle.dumps((result, [warning.message for warning in caught]), protocol=5)


def _load_result(message: bytes) -> Any:
    result, caught = pickle.loads(message)
    for warning in caught:
        warnings.warn(warning, stacklevel=1)
    return result
