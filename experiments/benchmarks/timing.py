"""Ways to time tbio and its peers, and to keep one measurement from disturbing another."""

import multiprocessing
import os
import re
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice, product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import torch
from scipy.stats import qmc
from threadpoolctl import threadpool_limits

# A forked process has the imports and the input already, and its peak memory starts afresh.
_FORK = multiprocessing.get_context("fork")
_LONG_SECONDS, _REPEAT_SECONDS, _MAX_RUNS = 2.5, 1.0, 10
_SAMPLE_SECONDS, _MIN_PARTS = 1.0, 3
_MEMORY_SAMPLE_SECONDS = 0.5
_worker_state: dict[str, Any] = {}


class MeasurementError(Exception):
    """A job could not be timed. The message is the status to record."""


def count_cores() -> int:
    return len(os.sched_getaffinity(0))


def set_core_count(count: int) -> None:
    """Confine this process, and those that it starts, to that many cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:count])
    os.environ |= {f"{name}_NUM_THREADS": str(count) for name in ("OMP", "MKL", "OPENBLAS")}


def set_thread_count(count: int) -> None:
    threadpool_limits(count)
    torch.set_num_threads(count)
    pa.set_cpu_count(count)


def run_in_subprocess(work: Callable[[], Any], timeout: float | None = None) -> Any:
    """Return the result of ``work`` from a forked process, then kill it and its descendants."""
    parent_pipe, child_pipe = _FORK.Pipe()

    def run_child() -> None:
        parent_pipe.close()
        try:
            result = work()
        except MeasurementError as reason:
            result = reason
        except ModuleNotFoundError:
            result = MeasurementError("not installed")
        except Exception:
            traceback.print_exc()
            result = MeasurementError("failed")
        child_pipe.send(result)
        child_pipe.poll(None)  # Stay alive until the parent has listed the descendants.

    process = _FORK.Process(target=run_child)
    process.start()
    child_pipe.close()
    try:
        result = (
            parent_pipe.recv()
            if parent_pipe.poll(timeout)
            else MeasurementError(f"over {timeout:g} s")
        )
    except EOFError:
        result = MeasurementError("failed")
    finally:
        child = psutil.Process(process.pid)
        for descendant in (child, *child.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        process.join()
        parent_pipe.close()
    if isinstance(result, MeasurementError):
        raise result
    return result


def time_repeatedly(work: Callable[[], Any], clock=time.perf_counter) -> tuple[float, Any]:
    """Seconds and result. A short job is repeated, for the median of all runs but the first."""
    seconds: list[float] = []
    while sum(seconds[:1]) < _LONG_SECONDS and sum(seconds[1:]) < _REPEAT_SECONDS:
        result, start = None, clock()
        result = work()
        seconds.append(clock() - start)
        if len(seconds) == _MAX_RUNS:
            break
    return median(seconds[1:] or seconds), result


def time_cpu(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """CPU seconds and result, so that a peer's worker is not charged for waiting."""
    start = time.process_time()
    result = work(*arguments)
    return time.process_time() - start, result


def time_sampled_parts(
    work: Callable[[Any, int], tuple[float, Any]], parts: Sequence[Any], shard_count: int = 1
) -> tuple[float, dict[Any, list[Any]]]:
    """Extrapolate the seconds for all ``parts``, on all cores, from a one-second sample.

    ``work(part, shard)`` returns its seconds and a result. Parts are sampled evenly from the
    sequence, and the results of those that ran are returned, one for each shard.
    """
    indices = (qmc.Halton(1, scramble=False).random(2 * len(parts) + 1)[1:, 0] * len(parts)) // 1
    order = [parts[int(index)] for index in dict.fromkeys(indices)]
    _worker_state["work"], seconds, answers = work, 0.0, {}
    with _FORK.Pool(count_cores(), set_thread_count, [1]) as pool:
        start = time.perf_counter()
        results = pool.imap(_run_task, product(order, range(shard_count)))
        for part in order:
            durations, answers[part] = zip(*islice(results, shard_count), strict=True)
            seconds += sum(durations) / count_cores()
            time_budget = _SAMPLE_SECONDS * (1 if len(answers) >= _MIN_PARTS else 4)
            if time.perf_counter() - start > time_budget:
                break
    return seconds * len(parts) / len(answers), answers


def _run_task(task: tuple[Any, int]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = _worker_state["work"](*task)
    if not _worker_state.get("warm") and time.perf_counter() - start < 0.5:
        result = _worker_state["work"](*task)
    _worker_state["warm"] = True
    return result


def compute_max_difference(actual: Any, expected: Any) -> float:
    return float(np.abs(np.subtract(actual, expected, dtype=float)).max())


@contextmanager
def sample_worker_gigabytes() -> Iterator[list[float]]:
    """Yield a growing list of the memory that a descendant and its forked workers hold together.

    A sample is the parent's resident memory plus the workers' private memory, so shared pages
    count once.
    """
    samples, stop = [0.0], threading.Event()

    def record_samples() -> None:
        while not stop.wait(_MEMORY_SAMPLE_SECONDS):
            with suppress(psutil.Error):
                for parent in psutil.Process().children(recursive=True):
                    command = parent.cmdline()
                    forks = [child for child in parent.children() if child.cmdline() == command]
                    if private_bytes := sum(fork.memory_full_info().uss for fork in forks):
                        samples.append((parent.memory_info().rss + private_bytes) / 2**30)

    thread = threading.Thread(target=record_samples)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()


def read_peak_gigabytes(pid: int | str = "self") -> float:
    """The most resident memory that a process has had."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 2**20
