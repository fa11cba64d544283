"""Results on disk, one checksummed file each: the cache between runs, and a run's checkpoints."""

import hashlib
import math
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from tbio import __version__
from tbio.execution.serialization import deserialize_result, serialize_result
from tbio.filesystem import get_cache_directory

_MAX_CACHE_BYTES = 4 << 30
_SUFFIX = ".tbio-cache"

# A directory, True for the user's cache directory, or a false value for no cache.
Cache = bool | str | os.PathLike[str] | None


def read_entry(path: Path) -> Any:
    """Return the result stored at ``path``, or None if it is missing or damaged."""
    with suppress(OSError, ValueError, TypeError):
        return deserialize_result(path.read_bytes())
    return None


def write_entry(path: Path, result: object, max_bytes: float = math.inf) -> int:
    """Store ``result`` if it is plain data within ``max_bytes``, and return the bytes written."""
    if (content := serialize_result(result, max_bytes)) is None:
        return 0
    # No rename or fsync is needed, since a partial file fails its checksum.
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.write_bytes(content)


def load_or_compute(
    cache: Cache,
    kind: str,
    inputs: Sequence[NDArray[Any]],
    compute: Callable[[], dict[str, Tensor]],
) -> dict[str, Tensor]:
    """Return ``compute()``, or its cached copy on the CPU for equal ``inputs``."""
    if not cache:
        return compute()
    directory = get_cache_directory() if cache is True else Path(cache).expanduser()
    digest = hashlib.sha256(__version__.encode())
    for array in inputs:
        digest.update(f"{array.dtype}{array.shape}".encode() + array.tobytes())
    path = directory / f"{kind}-{digest.hexdigest()[:40]}{_SUFFIX}"
    tensors: dict[str, Tensor] | None = read_entry(path)
    if tensors is None:
        tensors = compute()
        with suppress(OSError):
            write_entry(path, {name: tensor.cpu() for name, tensor in tensors.items()})
    with suppress(OSError):
        os.utime(path)
        _evict_entries(directory)
    return tensors


def _evict_entries(directory: Path) -> None:
    """Delete the least recently used entries beyond the size limit."""
    total_bytes = 0
    for path in sorted(directory.glob(f"*{_SUFFIX}"), key=lambda path: -path.stat().st_mtime):
        total_bytes += path.stat().st_size
        if total_bytes > _MAX_CACHE_BYTES:
            path.unlink()
