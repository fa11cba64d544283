"""The memory that a container or a Slurm job allows this process."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MOUNT_DIRECTORY, MEMBERSHIP_FILE = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By controller name (empty in cgroup v2): the limit file, the usage file, and the prefix of the
# hierarchical counters in memory.stat.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def iterate_free_bytes() -> Iterator[int]:
    """Yield the bytes left under each memory limit of this process's cgroup and its ancestors."""
    lines = MEMBERSHIP_FILE.read_text().splitlines() if MEMBERSHIP_FILE.exists() else []
    for _, controller, group in (line.split(":", 2) for line in lines):
        if controller not in _FILES:
            continue
        limit_file, usage_file, prefix = _FILES[controller]
        for level in (leaf := Path(group.lstrip("/")), *leaf.parents):
            directory = MOUNT_DIRECTORY / controller / level
            # A level may be unmounted or have the limit "max".
            with suppress(OSError, ValueError):
                limit = int((directory / limit_file).read_text())
                usage = int((directory / usage_file).read_text())
                counters = dict(
                    map(str.split, (directory / "memory.stat").read_text().splitlines())
                )
                page_cache = sum(
                    int(counters.get(f"{prefix}{state}_file", 0))
                    for state in ("active", "inactive")
                )
                yield max(limit - usage + page_cache, 0)
