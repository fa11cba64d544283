"""``tbio evaluate``: score a saved model on a second, labelled cohort."""

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tbio.cli.options import parse_options
from tbio.cli.settings import prefix_file_names, translate_parameters, translate_result
from tbio.errors import InputError
from tbio.execution.run_directory import find_model_directory, open_run_directory, write_summary
from tbio.settings.validate import EvaluateCommand

if TYPE_CHECKING:
    from tbio.studies.validate.study import ValidationResult

_DESCRIPTION = """\
Scores a signature's model, unchanged, on labelled samples that it was not trained on. On another
platform, features are matched by gene. A cohort outside the training distribution is rescaled."""
_TABLES = ("predictions", "genes", "survival_score", "survival_curves")
_OUTCOME_KEYS = {
    "classes": "data.label=",
    "survival": "data.time= and data.event=",
    "continuous": "data.target=",
}
_KEYS = {"X": "data.expression", "y": "data.label", "genes": "data.platform"}
_KEYS |= {"groups": "data.patient", "tissues": "data.tissue"}
_KEYS |= {item.name: item.key for item in EvaluateCommand.list_declarations()}


def run_command(arguments: list[str]) -> None:
    options = parse_options("evaluate", _DESCRIPTION, EvaluateCommand(), arguments)
    run = Path(options.run).resolve()
    out = Path(options.out or time.strftime("outputs/%Y-%m-%d/%H-%M-%S"))
    if out.resolve() in (run, run / "model") or (out / "model").is_dir():
        raise InputError(
            f"{out} holds a model, whose results would be lost. Choose another out=DIR."
        )
    with open_run_directory(out, _TABLES, overwrite=options.overwrite) as staging:
        try:
            summary = _write_evaluation(options, staging)
        except InputError as error:
            raise InputError(translate_parameters(str(error), _KEYS)) from None
        write_summary(summary, staging)
    print(*summary["verdict"], *summary["caveats"], f"Report: {out / 'report.html'}", sep="\n")


def _write_evaluation(options: EvaluateCommand, directory: Path) -> dict[str, Any]:
    from tbio.cli.inputs import expand_directories
    from tbio.execution.provenance import collect_provenance
    from tbio.execution.runtime import Runtime
    from tbio.report.writer import build_report, write_outputs

    start, files = time.perf_counter(), options.files
    runtime, result = Runtime.create(**vars(options.execution)), _run_study(options)
    model_files = sorted(find_model_directory(options.run).glob("model.*"))
    matrix_files = expand_directories(files.expression)
    paths = [*model_files, *matrix_files, files.samples, files.platform, *options.names]
    return {
        "experiment": "evaluate",
        "run": options.run,
        "seed": options.random_state,
        "device": str(runtime.device),
        **write_outputs(result, build_report(result), directory, runtime),
        "seconds": {"evaluating": round(time.perf_counter() - start, 3)},
        **collect_provenance(Path(path) for path in paths if path and Path(path).is_file()),
    }


def _run_study(options: EvaluateCommand) -> "ValidationResult":
    from tbio.io.cohort import load_cohort
    from tbio.predictor.storage import load_expression_predictor
    from tbio.studies.validate.study import evaluate_predictor

    predictor = load_expression_predictor(options.run)
    files = {
        key: value for key, value in vars(options.files).items() if key not in options.EXCLUDED
    }
    if predictor.tissues is not None:
        files |= {
            key: files[key] or predictor.columns.get(key, key) for key in ("patient", "tissue")
        }
    matrix, label = files.pop("expression"), files.pop("label")
    files["target"] = files.pop("target_column")
    if not (label or files["time"] or files["target"]):
        raise InputError(f"evaluate needs {_OUTCOME_KEYS[predictor.outcome_kind]}.")
    cohort = load_cohort(
        matrix, label, positive_label=options.positive_label, allow_single_class=True, **files
    )
    with prefix_file_names(matrix[0]):
        result = evaluate_predictor(
            predictor,
            cohort.values,
            cohort.y,
            cohort.patients,
            tissues=cohort.tissues,
            genes=cohort.genes,
            names=options.names,
            batches=cohort.batches,
            covariates=cohort.covariates,
            time=cohort.time,
            event=cohort.event,
            event_label=options.files.event_label,
            positive_label=cohort.positive_label,
            settings=options,
        )
    changed_options = [
        f"{item.key} = {value}"
        for item in options.list_declarations()
        if (value := item.get_value(options)) != item.default
    ]
    notes = [*changed_options, *cohort.notes, *result.notes]
    title = f"The signature of {Path(options.run).resolve().name} in {Path(matrix[0]).name}"
    exclusions = cohort.exclusions | result.exclusions
    return translate_result(replace(result, title=title, notes=notes, exclusions=exclusions), _KEYS)
