"""The finished tasks of an unfinished run, from which the same command resumes."""

import shutil
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from tbio.execution.cache import read_entry, write_entry
from tbio.execution.provenance import compute_digest

# Storing a result must cost little compared with recomputing it.
MIN_TASK_SECONDS = 0.02
BYTES_PER_SECOND = 20e6
MAX_CHECKPOINT_BYTES = 2 << 30
_BLOCK_BYTES = 4096


class _Scope(threading.local):
    """A thread's enclosing task, and its count of ``map`` calls by stage and function."""

    def __init__(self) -> None:
        self.key = ""
        self.call_counts: Counter[str] = Counter()


class FileCheckpointStore:
    """Results keyed by their position in the call tree of the run that has ``fingerprint``."""

    def __init__(self, directory: Path, fingerprint: str) -> None:
        self._directory, self._scope = directory / fingerprint, _Scope()
        others = sorted(
            {*directory.glob("*/")} - {self._directory}, key=lambda path: path.stat().st_mtime
        )
        self.outdated = bool(others)
        # The newest other run is kept, so that one mistyped setting loses no checkpoints.
        for path in others[:-1]:
            shutil.rmtree(path)
        self.scan_directory()

    def scan_directory(self) -> None:
        """Read the keys and total size of the stored results, which other processes add to."""
        sizes = {path.name: path.stat().st_size for path in self._directory.glob("*")}
        self._keys, self._used_bytes = set(sizes), sum(sizes.values())

    def __reduce__(self) -> tuple[Any, ...]:
        return FileCheckpointStore, (self._directory.parent.absolute(), self._directory.name)

    def __len__(self) -> int:
        return len(self._keys)

    def close(self) -> None:
        """Remove the directories if they are empty."""
        with suppress(OSError):
            self._directory.rmdir()
            self._directory.parent.rmdir()

    def rewind(self) -> None:
        """Restart the call counts, for another attempt at the same run."""
        self._scope = _Scope()

    def create_keys(
        self, function: Callable[[Any], Any], stage: str, plan: object, task_count: int
    ) -> list[str]:
        """Return a key for each task of the next ``map`` call, which ``plan`` has partitioned."""
        # Counts are per function, so that a call skipped by a cache shifts no other keys.
        named = function.func if isinstance(function, partial) else function
        caller = f"{stage} {getattr(named, '__qualname__', '')}"
        self._scope.call_counts[caller] += 1
        call = self._scope.key, caller, self._scope.call_counts[caller], plan, task_count
        prefix = compute_digest(call)
        return [f"{prefix}-{index}" for index in range(task_count)]

    def load_result(self, key: str) -> Any:
        """Return the result stored under ``key``, or None."""
        return read_entry(self._directory / key) if key in self._keys else None

    def run_task(self, function: Callable[[Any], Any], key: str, task: Any) -> Any:
        """Compute and store ``function(task)``, with the keys of nested maps under ``key``."""
        scope, start = self._scope, time.perf_counter()
        outer = scope.key, scope.call_counts
        scope.key, scope.call_counts = key, Counter()
        try:
            result = function(task)
        finally:
            scope.key, scope.call_counts = outer
        self.save_result(key, result, time.perf_counter() - start)
        return result

    def save_result(self, key: str, result: object, seconds: float) -> None:
        """Store ``result`` if it is small for the ``seconds`` that it took."""
        # A task that returns None works in place, and must never be skipped.
        if result is None or seconds < MIN_TASK_SECONDS:
            return
        # The fuller the store, the more time each byte must save.
        free_bytes = MAX_CHECKPOINT_BYTES - self._used_bytes
        max_bytes = free_bytes * min(seconds * BYTES_PER_SECOND / MAX_CHECKPOINT_BYTES, 1 / 4)
        if byte_count := write_entry(self._directory / key, result, max_bytes):
            self._keys.add(key)
            self._used_bytes += max(byte_count, _BLOCK_BYTES)
