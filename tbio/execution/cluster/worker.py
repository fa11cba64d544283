"""The code that runs in a Dask worker."""

import sys
import time
from concurrent.futures import CancelledError
from contextlib import chdir
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch
from distributed import get_worker, secede

import tbio
from tbio.errors import InputError
from tbio.execution.cluster.transport import SharedObjects, dump_message, load_message
from tbio.execution.device import list_gpus, use_full_precision
from tbio.execution.provenance import compute_code_checksum


@cache
def get_software_versions() -> str:
    """Return the versions that the client and its workers must share."""
    python = ".".join(map(str, sys.version_info[:2]))
    return f"tbio {tbio.__version__} (code {compute_code_checksum()[:8]}) on Python {python}"


def require_compatible_worker(
    address: str, versions: str, gpu_count: int, client_versions: str, device_type: str
) -> None:
    if versions != client_versions:
        raise InputError(
            f"The worker {address} has {versions}, but the client has {client_versions}. Install "
            "the same versions on both, and restart the worker."
        )
    if device_type != "cpu" and not gpu_count:
        raise InputError(f"The worker {address} has no GPU. Give each one, or use `device=cpu`.")


@lru_cache(maxsize=1)
def _load_function(message: bytes, device: torch.device) -> tuple[Any, SharedObjects]:
    """Unpickle once per ``map``, so that its tasks share uploads and cached properties."""
    return load_message(message, {}, device)


def run_task(
    task_message: bytes, function_message: bytes, client_versions: str, device_type: str
) -> tuple[bytes, float]:
    """Return the pickled result of one task, and its duration in seconds."""
    # This worker may have joined after the client's check.
    versions, gpu_count = get_software_versions(), len(list_gpus())
    require_compatible_worker(
        get_worker().address, versions, gpu_count, client_versions, device_type
    )
    torch.set_num_threads(1)
    device, start = torch.device(device_type), time.perf_counter()
    function, shared = _load_function(function_message, device)
    with use_full_precision():
        result = function(load_message(task_message, shared, device)[0])
    return dump_message(result, shared)[0], time.perf_counter() - start


def run_study(message: bytes, working_directory: Path) -> bytes:
    """Run a pickled ``study(scheduler_address, listener)``, and log its events by task key."""
    worker, study = get_worker(), load_message(message, {}, torch.device("cpu"))[0]
    key = worker.get_current_task()

    def forward_event(event: object) -> None:
        # Dask cannot interrupt a running task, so the study ends at its next event.
        if worker.state.tasks[key].state == "cancelled":
            raise CancelledError
        worker.log_event(key, dump_message(event, {})[0])

    if not working_directory.is_dir():
        raise InputError(
            f"The worker {worker.address} cannot see {working_directory}, where the study runs. "
            "Start tbio in a shared directory or on a node with a GPU, or use `device=cpu`."
        )
    secede()  # frees this worker's thread for the study's own tasks
    with chdir(working_directory):
        return dump_message(study(worker.scheduler.address, forward_event), {})[0]
