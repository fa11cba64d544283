"""Atomic writes, checksums and the user's cache directory."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

PARTIAL_PREFIX = ".partial-"


def get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tbio").expanduser().absolute()


def is_file(name: str | Path) -> bool:
    """Return whether ``name``, which may be any string, is the path of a file."""
    return os.path.isfile(os.path.expanduser(name))  # noqa: PTH111, PTH113 (never raise)


def compute_checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def flush_to_disk(path: Path) -> None:
    """Call fsync, so that a power failure cannot persist a rename without the content."""
    with path.open("r+b") as stream:
        os.fsync(stream.fileno())


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and rename it to ``path`` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{PARTIAL_PREFIX}{uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary_path
        flush_to_disk(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
