"""The original tools, in R and Java. Each times itself, without its start-up and reading."""

import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from experiments.benchmarks.inputs import get_cached_directory
from experiments.benchmarks.timing import MeasurementError

_SOURCE_DIRECTORY = Path(__file__).parent
_NOT_INSTALLED_STATUS = 3
_RMCFS_TIME = re.compile(r"trees built within ([\d.]+) (\w+)")


def run_r(package: str, job: str, table: np.ndarray, *settings: object) -> tuple[float, np.ndarray]:
    """Run a function of ``peers.R``, with the Rscript that ``RSCRIPT_<PACKAGE>`` names."""
    rscript = shutil.which(os.environ.get(f"RSCRIPT_{package.upper()}", "Rscript"))
    if not rscript:
        raise MeasurementError("not installed")
    return _run_tool([rscript, _SOURCE_DIRECTORY / "peers.R", package], job, table, settings)


def run_weka(job: str, table: np.ndarray) -> tuple[float, np.ndarray]:
    jar = Path(os.environ.get("WEKA_JAR", "/usr/share/java/weka.jar"))
    if not (shutil.which("javac") and jar.is_file()):
        raise MeasurementError("not installed")
    source = _SOURCE_DIRECTORY / "WekaPeer.java"

    def compile_peer(directory: Path) -> None:
        subprocess.run(["javac", "-cp", jar, "-d", directory, source], check=True)

    classes = get_cached_directory(f"weka {source.stat().st_mtime_ns}", compile_peer)
    return _run_tool(["java", "-cp", f"{jar}:{classes}", "WekaPeer"], job, table, ())


def _run_tool(
    command: list, job: str, table: np.ndarray, settings: tuple
) -> tuple[float, np.ndarray]:
    with tempfile.TemporaryDirectory() as directory:
        table.astype(">f8").tofile(file := Path(directory, "table"))
        arguments = [*command, job, file, table.shape[1], *settings]
        process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    if process.returncode == _NOT_INSTALLED_STATUS:
        raise MeasurementError("not installed")
    if process.returncode:
        raise RuntimeError(process.stderr)
    seconds, *numbers = map(float, process.stdout.splitlines()[-1].split())
    for time, unit in _RMCFS_TIME.findall(process.stdout)[-1:]:
        seconds = float(time) * {"ms": 1e-3, "s": 1, "min": 60}[unit]
    return seconds, np.array(numbers)
