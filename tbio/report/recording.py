"""Running a study into a run directory, with checkpoints and a TensorBoard log."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from tbio.execution.argument_digest import compute_argument_digest
from tbio.execution.checkpoints import FileCheckpointStore
from tbio.execution.provenance import collect_provenance, compute_fingerprint
from tbio.execution.run_directory import (
    CHECKPOINT_DIRECTORY,
    TENSORBOARD_DIRECTORY,
    open_run_directory,
    write_summary,
)
from tbio.execution.runtime import Listener, Runtime
from tbio.filesystem import is_file
from tbio.io.cohort_table import read_cohort_table
from tbio.io.sources import get_cohort_files
from tbio.report.tensorboard import TensorBoardLogger
from tbio.report.writer import build_report, require_no_model, write_outputs
from tbio.settings.common import StudySettings
from tbio.studies.result import StudyResult

_TENSORBOARD_METRICS = ("held_out", "baselines", "published_protocol", "signature_size")
_KEYWORDS_WITHOUT_EFFECT = ("workers", "memory", "cluster")


def record_study[Result: StudyResult](
    study: Callable[[Runtime], Result],
    runtime: Runtime,
    directory: Path,
    staging: Path,
    *,
    provenance: Mapping[str, Any],
    hyperparameters: Mapping[str, Any],
) -> tuple[Result, dict[str, Any]]:
    """Run or resume ``study``, write its outputs to ``staging``, and return it with its summary."""
    checkpoints = FileCheckpointStore(directory / CHECKPOINT_DIRECTORY, provenance["fingerprint"])
    logger = TensorBoardLogger(directory / TENSORBOARD_DIRECTORY)
    with closing(checkpoints), closing(logger):
        if len(checkpoints):
            print(f"Resuming {directory}: {len(checkpoints):,} tasks are done.", file=sys.stderr)
        elif checkpoints.outdated:
            print("Starting afresh: the inputs, settings or versions differ.", file=sys.stderr)
        listeners: list[Listener] = [*runtime.listeners, logger]
        runtime = replace(runtime, listeners=listeners, checkpoint_store=checkpoints)
        result = runtime.run_within_budget(study)
        with runtime.enter_stage("writing"):
            summary = write_outputs(result, build_report(result), staging, runtime)
        metrics = {name: summary[name] for name in _TENSORBOARD_METRICS if name in summary}
        logger.log_hyperparameters(hyperparameters, metrics)
    seconds = {**summary.get("seconds", {}), **runtime.seconds}
    return result, {
        **summary,
        "device": str(runtime.device) if runtime.remote is None else "cluster",
        "seconds": {stage: round(value, 3) for stage, value in seconds.items()},
        **provenance,
    }


def record_call[Result: StudyResult](
    study: Callable[[Runtime], Result],
    runtime: Runtime,
    directory: str | PathLike[str],
    *,
    name: str,
    arguments: Mapping[str, Any],
    settings: StudySettings,
    overwrite: bool,
) -> Result:
    """Run `record_study` for a call of the function ``name`` with ``arguments``."""
    directory, keywords = Path(directory).expanduser(), settings.get_keywords()
    if name == "evaluate_predictor":
        require_no_model(directory)
    effective = {key: keywords[key] for key in keywords if key not in _KEYWORDS_WITHOUT_EFFECT}
    provenance = collect_provenance(_list_input_files(arguments))
    digest = compute_argument_digest([arguments, effective])
    provenance["fingerprint"] = compute_fingerprint({name: digest}, provenance)
    with open_run_directory(directory, (), overwrite=overwrite) as staging:
        result, summary = record_study(
            study,
            replace(runtime, seconds={}),
            directory,
            staging,
            provenance=provenance,
            hyperparameters=keywords,
        )
        write_summary(summary | {"seed": settings.random_state}, staging)
    return result


def _list_input_files(arguments: Mapping[str, Any]) -> list[Path]:
    """Return the files that ``arguments`` name, directly or through a table of cohorts."""
    files = list(_iterate_files(arguments))
    if isinstance(table := arguments.get("cohorts"), str | PathLike):
        files += _iterate_files([get_cohort_files(entry) for entry in read_cohort_table(table)])
    return files


def _iterate_files(value: object) -> Iterator[Path]:
    if isinstance(value, str | PathLike):
        if is_file(Path(value)):
            yield Path(value).expanduser()
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _iterate_files(item)
