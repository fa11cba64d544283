"""The connection to a Dask scheduler."""

import math
import re
import sys
import warnings
from collections import deque
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask.config
import torch
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError, FutureCancelledError

from tbio.errors import InputError
from tbio.execution.cluster.transport import dump_message, load_message
from tbio.execution.cluster.worker import (
    get_software_versions,
    require_compatible_worker,
    run_study,
    run_task,
)

CONNECT_TIMEOUT_SECONDS = 5.0
_MAX_ATTEMPTS = 4
_WORKERS_DIED = (
    "Workers died repeatedly during one task. They may need more memory: see their logs."
)
# A task may be a block of the input, which is sent only once.
_NO_GRAPH_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": sys.maxsize}


class Cluster:
    """Dask workers that have the client's versions, and a GPU if ``device`` is one."""

    def __init__(self, address: str, device: torch.device) -> None:
        if not re.fullmatch(r"(\w+://)?[^/\s]+:\d+", str(address)):
            raise InputError(
                f"`cluster={address}` must be the address of a Dask scheduler, as tcp://HOST:PORT."
            )
        self.address, self.device = address, device
        try:
            self.client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
        except (OSError, ValueError, OverflowError, TypeError) as error:
            raise InputError(
                f"No Dask scheduler answers at `cluster={address}`: {error.__cause__ or error}"
            ) from None
        try:
            self.has_gpus = self._check_workers()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.client.close()

    def count_threads(self) -> int:
        return sum(self.client.nthreads().values())

    def _check_workers(self) -> bool:
        """Raise `InputError` for an incompatible worker, and return whether all have a GPU."""

        # A nested function is pickled by value, so that a worker without tbio can run it.
        def describe_worker() -> tuple[str, int]:
            try:
                from tbio.execution.cluster.worker import get_software_versions
                from tbio.execution.device import list_gpus
            except ImportError as error:
                return f"no tbio that runs on a cluster ({error})", 0
            return get_software_versions(), len(list_gpus())

        if not self.count_threads():
            warnings.warn(f"Waiting for a worker to join {self.address}.", stacklevel=2)
            self.client.wait_for_workers(1)
        workers = self.client.run(describe_worker, on_error="ignore")
        for address, (versions, gpu_count) in workers.items():
            require_compatible_worker(
                address, versions, gpu_count, get_software_versions(), self.device.type
            )
        return bool(workers) and all(gpu_count for _, gpu_count in workers.values())

    def run_study(self, study: Callable[[str, Any], Any], listener: Callable[[Any], None]) -> Any:
        """Return ``study(scheduler_address, listener)`` from a worker, which forwards events."""
        key = f"tbio-study-{uuid4().hex}"
        self.client.subscribe_topic(
            key, lambda event: listener(load_message(event[1], {}, self.device)[0])
        )
        with dask.config.set(_NO_GRAPH_SIZE_WARNING):
            future = self.client.submit(run_study, dump_message(study, {})[0], Path.cwd(), key=key)
        try:
            return load_message(future.result(), {}, self.device)[0]
        except KilledWorker:
            raise InputError(_WORKERS_DIED) from None
        except (ClosedClientError, FutureCancelledError) as error:
            raise self._create_disconnect_error() from error
        finally:
            future.release()

    def map(
        self, function: Callable[[Any], Any], tasks: Sequence[Any]
    ) -> Generator[tuple[Any, float]]:
        """Yield each task's result and duration, in order. Closing cancels the remaining tasks."""
        function_message, shared = dump_message(function, {})
        pending, failure_count = deque(dump_message(task, shared)[0] for task in tasks), 0
        while pending:
            futures: deque[Future[Any]] = deque()
            try:
                futures.extend(self._submit_tasks(function_message, [*pending]))
                while futures:
                    message, seconds = futures[0].result()
                    futures.popleft().release()
                    pending.popleft()
                    failure_count = 0
                    yield load_message(message, shared, self.device)[0], seconds
            except KilledWorker:
                raise InputError(_WORKERS_DIED) from None
            except (ClosedClientError, FutureCancelledError, OSError) as error:
                if futures and futures[0].status == "error":
                    raise
                if self.client.status != "running":
                    raise self._create_disconnect_error() from error
                # Dask cannot recompute scattered data that died with a worker: scatter it again.
                if (failure_count := failure_count + 1) == _MAX_ATTEMPTS:
                    raise InputError(_WORKERS_DIED) from error
            finally:
                for future in futures:
                    future.release()

    def _create_disconnect_error(self) -> InputError:
        return InputError(f"The connection to `cluster={self.address}` has ended.")

    def _submit_tasks(self, function_message: bytes, messages: list[bytes]) -> list[Future[Any]]:
        if self.client.status != "running":
            raise ClosedClientError
        # Without a timeout, this waits for a worker if there is none.
        scattered = self.client.scatter(
            function_message, broadcast=True, hash=False, timeout=math.inf
        )
        constants = scattered, get_software_versions(), self.device.type
        with dask.config.set(_NO_GRAPH_SIZE_WARNING):
            columns = ([value] * len(messages) for value in constants)
            return [*self.client.map(run_task, messages, *columns, pure=False)]
