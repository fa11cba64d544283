"""The run directory: locking, staging, and protection of existing results."""

import errno
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

from filelock import FileLock, Timeout

from tbio.errors import InputError
from tbio.filesystem import flush_to_disk, write_atomically

MODEL_FILE = "model.json"
FORMAT_VERSION = 1
SUMMARY_FILE = "summary.json"
TENSORBOARD_DIRECTORY = "tensorboard"
_UNFINISHED = ".unfinished"
CHECKPOINT_DIRECTORY = f"{_UNFINISHED}/checkpoints"
_STAGING = f"{_UNFINISHED}/results"
_COMMIT_LOG = f"{_UNFINISHED}/moving.json"
_COMMAND = f"{_UNFINISHED}/command"
_LOCK = ".tbio.lock"
_RESULTS = ("report.html", SUMMARY_FILE, "config.yaml", "model", "figures", TENSORBOARD_DIRECTORY)
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def open_run_directory(
    directory: Path, tables: Sequence[str], *, overwrite: bool, command: str = ""
) -> Iterator[Path]:
    """Lock ``directory`` and yield a staging directory, which is committed on success.

    After a failure, `find_unfinished_run` finds ``directory`` by its ``command``.
    """
    staging, table_files = directory / _STAGING, [f"{table}.tsv" for table in tables]
    with lock_directory(directory):
        if (directory / _COMMIT_LOG).exists() and (directory / SUMMARY_FILE).exists():
            shutil.rmtree(directory / _UNFINISHED)  # left by a run killed during cleanup
        if not overwrite:
            _require_absent(directory, table_files)
        stale = _find_previous_results(directory, table_files)
        try:
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir(parents=True)
            (directory / _COMMAND).write_text(command, encoding="utf-8")
            yield staging
            if not overwrite:
                _require_absent(directory, [path.name for path in staging.iterdir()])
            commit_outputs(staging, directory, stale)
        except OSError as error:
            if error.errno not in _DISK_FULL_ERRORS:
                raise
            raise InputError(
                f"The disk of {directory} is full or failing ({error.strerror}). Free some space, "
                "and run the same command: it resumes from its checkpoints."
            ) from None
        finally:
            if not any(
                (directory / name).exists()
                for name in (CHECKPOINT_DIRECTORY, TENSORBOARD_DIRECTORY, _COMMIT_LOG)
            ):
                shutil.rmtree(directory / _UNFINISHED, ignore_errors=True)


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock, which the operating system releases if the process dies."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(directory / _LOCK, timeout=0)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another run is writing to {directory}. Choose another directory."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write to {directory}: {error.strerror}. Choose another directory."
        ) from None
    try:
        yield
    finally:
        # Unlink first: after the release, the file may be another run's lock.
        with suppress(OSError):
            (directory / _LOCK).unlink()
        lock.release()


def find_unfinished_run(directories: Iterable[Path], command: str) -> Path | None:
    """Return the last of ``directories`` in which ``command`` was stopped."""
    for directory in sorted(directories, reverse=True):
        with suppress(OSError, InputError):
            if (directory / _COMMAND).read_bytes() == command.encode():
                with lock_directory(directory):
                    if not (directory / SUMMARY_FILE).exists():
                        return directory
    return None


def _require_absent(directory: Path, names: list[str]) -> None:
    unfinished = {name.split("/")[0] for name in _read_file_list(directory / _COMMIT_LOG)} - {
        SUMMARY_FILE
    }
    if (directory / _UNFINISHED).exists():
        unfinished.add(TENSORBOARD_DIRECTORY)
    for name in (*_RESULTS, *names):
        if name not in unfinished and (directory / name).exists():
            raise InputError(
                f"{directory} already holds {name}. Choose another directory, or set "
                "`overwrite=True` to replace it."
            )


def _read_file_list(path: Path) -> set[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return set(map(str, json.loads(path.read_bytes())["files"]))
    return set()


def _find_previous_results(directory: Path, table_files: list[str]) -> list[Path]:
    """Return the files that an earlier run of any study wrote, and none of the user's."""
    names = {
        *table_files,
        *_read_file_list(directory / SUMMARY_FILE),
        *_read_file_list(directory / _COMMIT_LOG),
    }
    present = [*directory.glob("*"), *directory.glob("figures/*"), *directory.glob("model/*")]
    written = [path for path in present if path.relative_to(directory).as_posix() in names]
    return [*written, *directory.glob(f"{TENSORBOARD_DIRECTORY}/events.out.tfevents.*")]


def commit_outputs(staging: Path, directory: Path, stale: list[Path]) -> None:
    files = [path.relative_to(staging) for path in staging.rglob("*") if path.is_file()]
    for name in files:
        flush_to_disk(staging / name)
    # After an interrupted commit, this lists the files that the next run may replace.
    touched = [
        name.as_posix() for name in (*files, *(path.relative_to(directory) for path in stale))
    ]
    with write_atomically(directory / _COMMIT_LOG) as temporary_path:
        temporary_path.write_text(json.dumps({"files": touched}), encoding="utf-8")
    # The summary is removed first and moved last, so it marks a complete run.
    for path in [directory / SUMMARY_FILE, *stale]:
        path.unlink(missing_ok=True)
    for name in sorted(files, key=lambda name: name.name == SUMMARY_FILE):
        (directory / name).parent.mkdir(exist_ok=True)
        (staging / name).replace(directory / name)
    shutil.rmtree(directory / _UNFINISHED)


def write_summary(summary: dict[str, object], directory: Path) -> None:
    """Write the summary, with a list of the ``files`` that the run has put beside it."""
    files = [
        path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()
    ]
    text = json.dumps(summary | {"files": sorted(files)}, indent=2, allow_nan=False)
    (directory / SUMMARY_FILE).write_text(text + "\n", encoding="utf-8")


def find_model_directory(path: str | PathLike[str]) -> Path:
    """Return the model directory, from either it or its run directory."""
    directory = Path(path).expanduser()
    for candidate in (directory, directory / "model"):
        if (candidate / MODEL_FILE).is_file():
            return candidate
    raise InputError(f"{directory} holds no saved model. Give the directory of a finished run.")
