"""Running a configured study into its run directory."""

import json
import time
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tbio.cli.inputs import InputFiles, fetch_named_sources
from tbio.cli.settings import (
    build_settings,
    describe_data_settings,
    map_parameter_keys,
    prefix_file_names,
    resolve_config,
    translate_result,
)
from tbio.cli.studies import StudyCall
from tbio.execution.provenance import compute_digest
from tbio.execution.run_directory import (
    SUMMARY_FILE,
    find_unfinished_run,
    open_run_directory,
    write_summary,
)

if TYPE_CHECKING:
    from tbio.execution.runtime import Runtime

_HEADLINE_METRICS = ("auroc", "c_index", "spearman")
_KEYS_WITHOUT_EFFECT = ("out", "overwrite", "workers", "memory", "cluster", "cache")


def run_study(config: DictConfig) -> float:
    """Run the configured study, and return its headline held-out metric for a sweeper."""
    typed_values = resolve_config(config)
    command_digest = compute_digest(_get_effective_values(config))
    directory = _select_directory(config, command_digest)
    summary = _load_finished_job(config, directory)
    if summary is None:
        study = import_module(f"tbio.cli.studies.{config.study}")
        with open_run_directory(
            directory, study.TABLES, overwrite=config.overwrite, command=command_digest
        ) as staging:
            summary = _execute_study(study, config, directory, staging)
            # After resolution, anything that looks like an interpolation is part of a name.
            escaped = json.loads(json.dumps(typed_values).replace("${", r"\\${"))
            OmegaConf.save(escaped, staging / "config.yaml")
            write_summary(summary, staging)
    report = f"Report: {directory / 'report.html'}"
    print(*summary["verdict"], *summary["caveats"], report, sep="\n")
    held_out = summary["held_out"]
    metric = next(name for name in (*_HEADLINE_METRICS, *held_out) if name in held_out)
    return float(held_out[metric])


def _get_effective_values(config: DictConfig) -> dict[str, Any]:
    """Return the values that determine the result."""
    values = resolve_config(config)
    return {key: value for key, value in values.items() if key not in _KEYS_WITHOUT_EFFECT}


def _select_directory(config: DictConfig, command_digest: str) -> Path:
    """Return ``out``, or the dated directory of this command's interrupted run, or a new one."""
    hydra = HydraConfig.get()
    dated = Path(hydra.runtime.output_dir)
    if hydra.mode != RunMode.RUN:
        return dated
    if config.out:
        return Path(config.out)
    if any("hydra.run.dir" in override for override in hydra.overrides.hydra):
        return dated
    interrupted = find_unfinished_run(dated.parent.parent.glob("*/*"), command_digest)
    if interrupted not in (None, dated):
        with suppress(OSError):
            dated.rmdir()
            dated.parent.rmdir()
    return interrupted or dated


def _load_finished_job(config: DictConfig, directory: Path) -> dict[str, Any] | None:
    """Return this job's summary, if an earlier start of the same sweep finished it."""
    if HydraConfig.get().mode == RunMode.RUN or config.overwrite:
        return None
    with suppress(OSError, json.JSONDecodeError):
        summary: dict[str, Any] = json.loads((directory / SUMMARY_FILE).read_bytes())
        fetch_named_sources(config)
        provenance = InputFiles(_get_effective_values(config)).collect_provenance()
        if summary.get("fingerprint") == provenance["fingerprint"]:
            return summary
    return None


def _create_runtime(config: DictConfig) -> "closing[Runtime]":
    from tbio.execution.runtime import Runtime

    device, workers, cluster = config.device, config.workers, config.cluster or None
    return closing(Runtime.create(device, workers, cluster=cluster, memory=config.memory))


def _execute_study(
    study: ModuleType, config: DictConfig, directory: Path, staging: Path
) -> dict[str, Any]:
    """Read the inputs, run ``study``, write its outputs to ``staging``, and return the summary."""
    with ExitStack() as stack:
        # An unreachable cluster is reported before the inputs are read.
        runtime = stack.enter_context(_create_runtime(config)) if config.cluster else None
        typed_values = resolve_config(config)
        fetch_named_sources(config)
        start_time, settings = time.perf_counter(), build_settings(config)
        files = InputFiles(_get_effective_values(config))
        call: StudyCall = study.prepare_study(settings, config)
        provenance = files.collect_provenance()
        reading_seconds = time.perf_counter() - start_time

        # These imports take seconds, so an input error is reported first.
        from tbio.report.progress import show_progress_bars
        from tbio.report.recording import record_study

        def run_call(current: "Runtime") -> Any:
            with prefix_file_names(*call.files):
                result = call.run(settings=settings, runtime=current)
            notes = [*describe_data_settings(settings), *call.notes, *result.notes]
            result = replace(result, title=call.title, notes=notes)
            return translate_result(result, map_parameter_keys(config.study))

        runtime = runtime or stack.enter_context(_create_runtime(config))
        _, summary = record_study(
            run_call,
            replace(runtime, listeners=[stack.enter_context(show_progress_bars())]),
            directory,
            staging,
            provenance=provenance,
            hyperparameters=typed_values,
        )
    return {
        **summary,
        "experiment": HydraConfig.get().runtime.choices["experiment"],
        "seed": settings.random_state,
        "seconds": {"reading": round(reading_seconds, 3), **summary["seconds"]},
    }
