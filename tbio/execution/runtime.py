"""The device, the parallel ``map`` and progress events."""

import gc
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from math import sqrt
from typing import TYPE_CHECKING, Any

import joblib
import pandas as pd
import torch

from tbio.errors import InputError
from tbio.execution.device import is_out_of_memory, list_gpus, use_full_precision
from tbio.execution.device import resolve_device as resolve_device
from tbio.execution.memory import (
    CPU_CHUNK_BYTES,
    GPU_CHUNK_BYTES,
    MIN_CHUNK_BYTES,
    compute_chunk_plan,
)
from tbio.execution.processes import can_fork, map_in_processes
from tbio.execution.threads import is_in_task, map_in_threads
from tbio.settings.common import Execution, parse_budget

if TYPE_CHECKING:
    from tbio.execution.checkpoints import FileCheckpointStore
    from tbio.execution.cluster.client import Cluster

# A fork blocks the parent for this long, and page faults cost the child a few times more.
_FORK_SECONDS = 0.02
MIN_PROCESS_JOB_SECONDS = 1.0


@dataclass(frozen=True)
class Progress:
    """``completed_count`` of a stage's ``total`` tasks have finished."""

    stage: str
    completed_count: int
    total: int


@dataclass(frozen=True)
class Curve:
    """Metrics as a function of an integer, such as the number of features."""

    name: str
    steps: Sequence[int]
    values: Mapping[str, Sequence[float]]

    @classmethod
    def from_frame(cls, name: str, table: pd.DataFrame) -> "Curve":
        """Convert a table whose index holds the steps."""
        values = {str(metric): column.tolist() for metric, column in table.items()}
        return cls(name, table.index.tolist(), values)


Event = Progress | Curve
Listener = Callable[[Event], None]


@cache
def _count_cpus() -> int:
    """Return the CPU count within the affinity mask and the cgroup's quota."""
    return int(joblib.cpu_count())


@dataclass(frozen=True)
class Runtime:
    """The device, threads and memory budget of a study. Build one with `Runtime.create`.

    Results never depend on ``workers``, ``chunk_bytes`` or ``cluster``.

    Attributes
    ----------
    device : torch.device
        The device of all kernels.
    workers : int
        The number of tasks that run concurrently.
    chunk_bytes : int
        The target size of a task's largest temporary tensor.
    seconds : dict of str to float
        The wall time of each finished stage.

    Examples
    --------
    >>> import tbio
    >>> tbio.Runtime.create("cpu", workers=2).map(abs, [-1, -2])
    [1, 2]
    """

    device: torch.device
    workers: int
    chunk_bytes: int
    listeners: Sequence[Listener] = field(default=(), repr=False)
    stage_name: str = field(default="working", repr=False)
    seconds: dict[str, float] = field(default_factory=dict, repr=False)
    checkpoint_store: "FileCheckpointStore | None" = field(default=None, repr=False)
    # The workers and chunk size of each finished stage, within `run_within_budget`.
    chunk_plans: dict[str, tuple[int, int]] | None = field(default=None, repr=False)
    cluster: "Cluster | None" = None
    memory_budget: int | None = None  # in bytes on the device
    use_processes: bool = field(default=False, repr=False)
    # If only the cluster has GPUs, the settings with which one of its workers runs each study.
    remote: Execution | None = field(default=None, repr=False)

    @classmethod
    def create(
        cls,
        device: str | torch.device = "auto",
        workers: int | None = None,
        listeners: Sequence[Listener] = (),
        cluster: str | None = None,
        memory: str | None = None,
    ) -> "Runtime":
        """Select a device, and fit the thread count and chunk size to its free memory.

        Parameters
        ----------
        device : str or torch.device, default="auto"
            ``"auto"``, ``"cpu"``, ``"cuda"`` or ``"cuda:N"``.
        workers : int, default=None
            The thread count. By default PyTorch's on a CPU, 1 on a GPU, or the cluster's.
        listeners : sequence of callable, default=()
            Functions that receive each `Progress` and `Curve` event.
        cluster : str, default=None
            The address of a Dask scheduler whose workers run the tasks. `close` disconnects.
        memory : str, default=None
            A memory budget such as ``"8GB"``. By default, the free memory.

        Returns
        -------
        Runtime

        Examples
        --------
        >>> import tbio
        >>> tbio.Runtime.create("cpu", workers=1).workers
        1
        """
        requested, budget = Execution(device, workers, memory, cluster), parse_budget(memory)
        needs_remote_gpu = cluster is not None and str(device).lower() != "cpu" and not list_gpus()
        resolved = resolve_device("cpu" if needs_remote_gpu else device)
        thread_count, chunk_bytes = min(torch.get_num_threads(), _count_cpus()), CPU_CHUNK_BYTES
        if resolved.type != "cpu":
            thread_count, chunk_bytes = 1, GPU_CHUNK_BYTES
        if cluster is None:
            plan = compute_chunk_plan(resolved, budget, workers or thread_count, chunk_bytes)
            return cls(resolved, *plan, listeners, memory_budget=budget)
        # Each remote thread is assumed to have as much memory as this process.
        chunk_bytes = compute_chunk_plan(resolved, budget, 1, chunk_bytes)[1]
        connection = _connect_cluster(cluster, resolved)
        if needs_remote_gpu and connection.has_gpus:
            return cls(resolved, 1, chunk_bytes, listeners, cluster=connection, remote=requested)
        if needs_remote_gpu and str(device).lower() != "auto":
            connection.close()
            raise InputError(f"`device={device}` needs a GPU on each worker of the `cluster`.")
        workers = workers or connection.count_threads() or 1
        return cls(resolved, workers, chunk_bytes, listeners, cluster=connection)

    def close(self) -> None:
        """Disconnect from the cluster, if any, and leave it running."""
        if self.cluster is not None:
            self.cluster.close()

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for a Dask worker: one thread, no listeners and no checkpoints."""
        return vars(replace(self.to_silent(), workers=1, checkpoint_store=None, cluster=None))

    def to_local(self) -> "Runtime":
        """Return a copy without the cluster, for tasks that read local files."""
        if self.cluster is None:
            return self
        return replace(self, cluster=None, workers=min(self.workers, torch.get_num_threads()))

    def to_host(self) -> "Runtime":
        """Return a local copy for work that needs no device, on all cores if that is a GPU."""
        if self.device.type == "cpu":
            return self.to_local()
        return Runtime.create("cpu")

    def plan_workers(self, cpu_seconds: float) -> "Runtime":
        """Return a copy for a `map` whose many short calls take about ``cpu_seconds`` on one core.

        Threads would wait for the interpreter lock, so a long job gets processes, as many as repay
        their start-up, and a short one two threads. Results must be picklable.
        """
        if self.device.type != "cpu" or self.cluster is not None:
            return self
        # Two threads lose little to the lock, so two processes need a longer job to gain.
        is_long = cpu_seconds >= MIN_PROCESS_JOB_SECONDS * (3 if self.workers <= 2 else 1)
        # This minimises ``workers * _FORK_SECONDS + cpu_seconds / workers``.
        max_workers = max(2, round(is_long * sqrt(cpu_seconds / _FORK_SECONDS)))
        return replace(self, workers=min(self.workers, max_workers), use_processes=is_long)

    def emit(self, event: Event) -> None:
        """Pass ``event`` to each listener."""
        for listener in self.listeners:
            listener(event)

    def to_silent(self) -> "Runtime":
        """Return a copy without listeners or shared timings, for nested work."""
        return replace(self, listeners=(), seconds={})

    @contextmanager
    def enter_stage(self, name: str) -> Iterator["Runtime"]:
        """Time a stage, whose progress the yielded runtime reports under ``name``."""
        start, plan = time.perf_counter(), (self.workers, self.chunk_bytes)
        if self.chunk_plans is not None and name in self.chunk_plans:
            # In an out-of-memory retry, a finished stage keeps its plan and so its checkpoints.
            plan = self.chunk_plans.pop(name)
        elif self.chunk_plans is not None and self.cluster is None:
            plan = compute_chunk_plan(self.device, self.memory_budget, *plan)
        yield replace(self, stage_name=name, workers=plan[0], chunk_bytes=plan[1], chunk_plans=None)
        self.seconds[name] = self.seconds.get(name, 0.0) + time.perf_counter() - start
        if self.chunk_plans is not None:
            self.chunk_plans[name] = plan

    @use_full_precision()
    def run_within_budget[Result](self, work: Callable[["Runtime"], Result]) -> Result:
        """Return ``work(runtime)``, retrying with smaller chunks after an out-of-memory error."""
        if self.cluster is not None and self.remote is not None:
            study = partial(_run_remote_study, work, self.remote, self.checkpoint_store)
            result: Result = self.cluster.run_study(study, self.emit)
            return result
        runtime = replace(self, chunk_plans={})
        while True:
            try:
                return work(runtime)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if runtime.chunk_bytes <= MIN_CHUNK_BYTES:
                    raise InputError(
                        f"{self.device} runs out of memory even with the smallest chunks. Free "
                        f"some{', or use `device=cpu`' * (self.device.type != 'cpu')}."
                    ) from None
            # Outside the handler, the traceback no longer references its frames' tensors.
            gc.collect()
            torch.cuda.empty_cache()
            runtime = replace(runtime, chunk_bytes=runtime.chunk_bytes // 4)
            warnings.warn(
                f"{self.device} ran out of memory. Retrying with chunks of "
                f"{runtime.chunk_bytes / 2**20:.3g} MiB.",
                stacklevel=2,
            )
            if self.checkpoint_store is not None:
                self.checkpoint_store.rewind()

    @use_full_precision()
    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task]
    ) -> list[Result]:
        """Apply ``function`` to each task in parallel.

        Parameters
        ----------
        function : callable
            A pure function, since a resumed run skips checkpointed tasks and a cluster runs a
            copy. Its results must be valid in another process.
        tasks : sequence
            One argument for each call.

        Returns
        -------
        list
            The results, in the order of ``tasks``.
        """
        store, results = self.checkpoint_store, {}
        keys: list[str] = []
        if store is not None:
            plan = self.workers, self.chunk_bytes, str(self.device)
            keys = store.create_keys(function, self.stage_name, plan, len(tasks))
            stored = enumerate(map(store.load_result, keys))
            results = {index: result for index, result in stored if result is not None}
        self.emit(Progress(self.stage_name, len(results), len(tasks)))
        indices = [index for index in range(len(tasks)) if index not in results]
        pending = [tasks[index] for index in indices]

        def record_result(index: int, result: Result) -> None:
            results[index] = result
            self.emit(Progress(self.stage_name, len(results), len(tasks)))

        if self.cluster is None or len(tasks) < 2 or is_in_task():
            job: tuple[Any, ...] = function, pending
            if store is not None:
                job = partial(store.run_task, function), [keys[i] for i in indices], pending
            process_count = min(self.workers, len(pending)) if self.use_processes else 1
            is_forked = process_count > 1 and can_fork()
            with (
                map_in_processes(process_count, *job)
                if is_forked
                else map_in_threads(self.workers, *job)
            ) as outputs:
                for index, result in zip(indices, outputs, strict=True):
                    record_result(index, result)
            if is_forked and store is not None:
                store.scan_directory()
        elif pending:
            with closing(self.cluster.map(function, pending)) as outputs:
                for index, (result, seconds) in zip(indices, outputs, strict=True):
                    if store is not None:
                        store.save_result(keys[index], result, seconds)
                    record_result(index, result)
        return [results[index] for index in range(len(tasks))]


def _run_remote_study[Result](
    work: Callable[[Runtime], Result],
    settings: Execution,
    store: "FileCheckpointStore | None",
    address: str,
    listener: Listener,
) -> Result:
    options = vars(replace(settings, cluster=address))
    with closing(Runtime.create(**options, listeners=[listener])) as runtime:
        return replace(runtime, checkpoint_store=store).run_within_budget(work)


def _connect_cluster(address: str, device: torch.device) -> "Cluster":
    try:
        from tbio.execution.cluster.client import Cluster
    except ModuleNotFoundError:
        raise InputError(
            'A cluster needs Dask. In a clone of tbio, run: pip install ".[cluster]"'
        ) from None
    return Cluster(address, device)


def partition_range(length: int, parts: int) -> list[slice]:
    """Split ``range(length)`` into at most ``parts`` slices of nearly equal length."""
    parts = max(1, min(parts, length))
    return [slice(length * part // parts, length * (part + 1) // parts) for part in range(parts)]
