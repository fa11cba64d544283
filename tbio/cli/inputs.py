"""The files that a run's settings name."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, cast

from omegaconf import DictConfig, OmegaConf

from tbio.errors import InputError
from tbio.execution.provenance import collect_provenance, compute_fingerprint
from tbio.filesystem import is_file
from tbio.io.cohort_table import read_cohort_table
from tbio.io.sample_files import list_sample_files
from tbio.io.sources import get_cohort_files, resolve_sources


def fetch_named_sources(config: DictConfig) -> None:
    """Replace the names of public sources among the ``data.`` settings by their files."""
    values = cast(dict[str, Any], OmegaConf.to_container(config.data, resolve=True))
    for key, value in resolve_sources(values).items():
        if value != values[key]:
            config.data[key] = value


class InputFiles:
    """Records the files' sizes and times before reading, and hashes them only afterwards.

    A file past a size limit is thereby rejected without being hashed.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        names = list(_iterate_strings(values))
        names += expand_directories(_iterate_strings(values["data"].get("expression")))
        if table := values["data"].get("cohorts"):
            entries = read_cohort_table(table)
            names += [str(path) for entry in entries for path in get_cohort_files(entry).values()]
        paths = [Path(name).expanduser() for name in names if is_file(name)]
        self._values, self._states = values, {path: _get_file_state(path) for path in paths}

    def collect_provenance(self) -> dict[str, Any]:
        """Return the checksums, the versions, and a fingerprint of those and the settings."""
        provenance = collect_provenance(path for path in self._states if os.access(path, os.R_OK))
        for path, state in self._states.items():
            if _get_file_state(path) != state:
                raise InputError(f"{path} changed while it was being read. Run the command again.")
        return provenance | {"fingerprint": compute_fingerprint(self._values, provenance)}


def expand_directories(paths: Iterable[str]) -> list[str]:
    """Replace each directory among ``paths`` with its per-sample files."""
    return [name for path in paths for name in [*map(str, list_sample_files(path)[1])] or [path]]


def _iterate_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_strings(item)


def _get_file_state(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
