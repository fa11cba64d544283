"""Checksums of a run's input files, settings and software."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from platform import python_version
from typing import Any

from tbio import __version__
from tbio.filesystem import compute_checksum

_LIBRARIES = ("torch", "torch-geometric", "numpy", "scipy", "pandas", "pyarrow", "scikit-learn")


def collect_provenance(files: Iterable[Path]) -> dict[str, Any]:
    """Return the ``inputs`` and ``versions`` of a summary."""
    inputs = [
        {
            "path": str(path.absolute()),
            "bytes": path.stat().st_size,
            "sha256": compute_checksum(path),
        }
        for path in dict.fromkeys(files)
    ]
    versions = {"tbio": __version__, "python": python_version()}
    return {"inputs": inputs, "versions": versions | {name: version(name) for name in _LIBRARIES}}


def compute_code_checksum() -> str:
    """Return the SHA-256 of tbio's source and data files, which change between versions too."""
    package = Path(__file__).parents[1]
    files = sorted([*package.rglob("*.py"), *package.glob("data/*.*")])
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def compute_fingerprint(settings: Mapping[str, Any], provenance: Mapping[str, Any]) -> str:
    """Return a digest that differs between any two runs whose results could differ."""
    checksums = [file["sha256"] for file in provenance["inputs"]]
    return compute_digest([settings, checksums, provenance["versions"], compute_code_checksum()])


def compute_digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:32]
