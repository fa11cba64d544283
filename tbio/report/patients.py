"""The sections on a scored cohort: its flow of samples and its patients' characteristics."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch

from tbio.data.cells import mask_unknowns, parse_numbers
from tbio.data.names import unify_spelling
from tbio.data.outcome import SurvivalOutcome
from tbio.errors import format_preview
from tbio.kernels.statistics.survival import compute_median_times, fit_kaplan_meier
from tbio.report.page import ReportFragment, Section
from tbio.report.sample_quality import build_quality_section
from tbio.report.scored import ScoredCohort, ScoredResult
from tbio.report.survival import format_median_time

_MAX_DISCRETE_VALUES = 5


def build_cohort_fragment(result: ScoredResult, scored: ScoredCohort) -> ReportFragment:
    exclusions = {reason: ids for reason, ids in result.exclusions.items() if ids}
    text = "Each cell is a count with its percentage, or a median with its quartiles."
    if scored.cohort.covariates is None:
        text += " No clinical variables were given as covariates."
    if isinstance(scored.outcome, SurvivalOutcome):
        text += " The median follow-up is the reverse Kaplan-Meier estimate."
    classes = [str(name) for name in result.classes]
    table = pd.DataFrame(_summarize_patients(scored, len(classes)), columns=["", "All", *classes])
    sections = [
        _build_flow_section(scored, exclusions),
        Section("Patient characteristics", [text], table=table),
        build_quality_section(scored, result.classes),
    ]
    return ReportFragment(sections=sections, summary={"excluded_samples": exclusions})


def _build_flow_section(scored: ScoredCohort, exclusions: dict[str, list[str]]) -> Section:
    sample_count, row_count = scored.sample_count, len(scored.patients)
    steps = [("Samples given", sample_count + sum(map(len, exclusions.values())), "")]
    for reason, ids in exclusions.items():
        steps.append((f"Left out: {reason}", len(ids), format_preview(ids)))
    text = [] if exclusions else ["No sample was left out."]
    steps.append(("Samples analysed", sample_count, ""))
    if row_count < sample_count:
        steps.append(("Rows after combining each patient's tissues", row_count, ""))
    steps.append(("Patients", len(scored.patients.unique()), ""))
    if not scored.cohort.has_patient_ids:
        text.append("Without patient ids, each distinct sample counts as one patient.")
    if (tested_count := len(scored.predictions.rows.unique())) < row_count:
        steps.append(("Used for training only", row_count - tested_count, ""))
    table = pd.DataFrame(steps, columns=["", "Count", "Samples"])
    return Section("Flow of samples", text, table=table if exclusions else table.iloc[:, :2])


def collect_variables(scored: ScoredCohort) -> list["pd.Series[Any]"]:
    """Return each covariate and the batch by row: floats for a measurement, else categories.

    A row takes the first value that is not missing among its samples.
    """
    cohort = scored.cohort
    columns = () if cohort.covariates is None else cohort.covariates.items()
    variables = [_parse_covariate(column.rename(str(name))) for name, column in columns]
    if cohort.batches is not None:
        batches = cohort.batches.iloc[cohort.row_of_sample]
        variables.append(batches.astype("category").rename("Batch"))
    return [variable.groupby(scored.row_of_sample).first().loc[0:] for variable in variables]


def _parse_covariate(column: "pd.Series[Any]") -> "pd.Series[Any]":
    known = mask_unknowns(column)
    numbers = parse_numbers(known).astype(float)
    if isinstance(column.dtype, pd.CategoricalDtype) or np.isfinite(numbers).sum() < known.count():
        return unify_spelling(known.astype("str")).astype("category")
    if numbers.nunique() > _MAX_DISCRETE_VALUES:
        return numbers
    levels = numbers.astype("category").cat
    return levels.rename_categories([*levels.categories.map("{:.15g}".format)])


def _summarize_patients(scored: ScoredCohort, class_count: int) -> Iterator[list[str]]:
    """Yield table rows, with a cell for all and for each class.

    A variable counts patients if it is constant in each, and otherwise samples.
    """
    outcome, patients = scored.outcome, pd.Series(scored.patients.numpy())
    y = pd.Series(outcome.values.numpy(), name=scored.cohort.outcome_name or "Outcome")
    masks = [y.notna(), *(y == label for label in range(class_count))]
    variables = collect_variables(scored)
    yield ["Patients", *(f"{patients[mask].nunique():,}" for mask in masks)]
    if patients.duplicated().any():
        yield ["Samples", *(f"{mask.sum():,}" for mask in masks)]
    if isinstance(outcome, SurvivalOutcome):
        first = outcome[torch.tensor(~patients.duplicated().to_numpy())]
        follow_up = fit_kaplan_meier(torch.ones_like(first.events), first.values, ~first.events)
        median = float(compute_median_times(follow_up))
        yield ["Events", _format_count(first.events.numpy())]
        yield ["Median follow-up", format_median_time(median, ".4g")]
    elif not class_count:
        variables.insert(0, y)
    for variable in variables:
        is_constant = variable.groupby(patients).nunique(dropna=False).max() == 1
        name = f"{variable.name}{'' if is_constant else ' (samples)'}"
        groups = [variable[mask][~(patients[mask].duplicated() & is_constant)] for mask in masks]
        if isinstance(variable.dtype, pd.CategoricalDtype):
            for level in variable.cat.remove_unused_categories().cat.categories:
                yield [f"{name}: {level}", *(_format_count(group == level) for group in groups)]
        else:
            yield [name, *map(_format_quartiles, groups)]
        if variable.hasnans:
            yield [f"{name}: missing", *(_format_count(group.isna()) for group in groups)]


def _format_count(mask: Any) -> str:
    return f"{mask.sum():,} ({mask.mean():.0%})" if len(mask) else ""


def _format_quartiles(values: "pd.Series[float]") -> str:
    median, low, high = values.quantile([0.5, 0.25, 0.75])
    return f"{median:.4g} ({low:.4g} to {high:.4g})" if values.count() else ""
