"""A labelled cohort: a matrix joined to its phenotypes and gene symbols."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from tbio.data.cells import mask_unknowns
from tbio.data.classes import infer_positive_index
from tbio.data.contrast import apply_contrast, mask_unknown_labels
from tbio.data.gene_names import GeneNames
from tbio.data.horizon import label_at_horizon
from tbio.data.names import count_matches, find_name, normalize_name, require_name, unify_spelling
from tbio.data.patients import INDEPENDENT, infer_patients
from tbio.data.sample_sheet import align_sheet, list_candidate_ids
from tbio.data.survival import is_event_flag, parse_survival, require_uncensored_labels
from tbio.errors import DataError, InputError, format_preview
from tbio.io.cls import is_cls, read_cls
from tbio.io.expression import Expression, ReadOptions, load_expression
from tbio.io.platform import resolve_gene_symbols
from tbio.io.sample_files import ExpressionSource
from tbio.io.samples import read_sheet
from tbio.io.streams import FilePath, InputFile, prefix_errors

if TYPE_CHECKING:  # these import SciPy and torch, which tbio predict does not need
    from tbio.data.gene_sets import GeneSets
    from tbio.data.network import Network
    from tbio.data.targets import Continuous, Survival, Target


@dataclass(frozen=True, eq=False, repr=False)
class CohortInputs:
    """A cohort as it was read or simulated, from which a study prepares its `Cohort`.

    ``values`` has samples in rows, and ``genes`` maps its columns to symbols.
    """

    values: pd.DataFrame
    labels: "pd.Series[Any]"
    positive_label: str | None = None
    patients: "pd.Series[str] | None" = None
    tissues: "pd.Series[str] | None" = None
    genes: "pd.Series[str] | None" = None
    notes: list[str] = field(default_factory=list)
    batches: "pd.Series[str] | None" = None
    covariates: pd.DataFrame | None = None
    time: "pd.Series[Any] | None" = None
    event: "pd.Series[Any] | None" = None
    names: GeneNames = field(default_factory=GeneNames)
    network: "Network | None" = None
    gene_sets: "GeneSets | None" = None
    outcome: "Survival | Continuous | None" = None  # None if ``labels`` are the classes
    exclusions: dict[str, list[str]] = field(default_factory=dict)  # sample ids by reason
    # For a consensus, where each cohort has settings of its own.
    name: str = "cohort"
    cancer_type: str | None = None
    scale: str = "auto"
    keep_features: Sequence[str] = ()
    exclude_features: Sequence[str] = ()

    @property
    def y(self) -> "Target":
        return self.outcome or self.labels

    @property
    def phenotype(self) -> "pd.Series[Any]":
        """The follow-up times of a survival outcome, and otherwise ``labels``."""
        return getattr(self.outcome, "time", self.labels)

    @property
    def events(self) -> "pd.Series[Any] | None":
        """The event flags of a survival outcome."""
        return getattr(self.outcome, "event", None)

    def __repr__(self) -> str:
        sample_count, feature_count = self.values.shape
        return f"<CohortInputs {self.name}: {sample_count:,} samples, {feature_count:,} features>"


def load_annotated_expression(
    source: ExpressionSource,
    samples: FilePath | None,
    phenotypes: Sequence[str],
    feature_ids: Sequence[str] = (),
    options: ReadOptions | None = None,
) -> Expression:
    """Read a matrix and keep the samples that the sheet, if there is one, describes."""
    options = replace(options or ReadOptions(), phenotypes=phenotypes, feature_ids=feature_ids)
    if samples is None:
        return load_expression(source, options)
    if is_cls(file := InputFile(samples)):
        loaded, rows = load_expression(source, options), read_cls(file)
        if len(rows) != len(loaded.values):
            raise InputError(
                f"{samples} labels {len(rows):,} samples, but the matrix has {len(loaded.values):,}"
                ". A CLS file needs one label for each, in the matrix's order."
            )
        rows.index = loaded.values.index
        rows = rows.rename(columns={"class": phenotypes[0]}) if phenotypes else rows
        notes = ["Labelled the samples by their order, as CLS files do."]
    else:
        ids = list_candidate_ids(sheet := read_sheet(file, phenotypes))
        loaded = load_expression(source, replace(options, sample_ids=ids))
        if names := [name for name in loaded.features if count_matches([name], ids)]:
            raise InputError(
                f"{loaded.source}: sample {format_preview(names)} holds text, such as "
                f"'{loaded.features[names[0]].dropna().iloc[0]}'. Replace it with numbers, or NA."
            )
        rows, notes = align_sheet(loaded.values.index, sheet, phenotypes, samples, loaded.source)
    embedded = loaded.samples.loc[:, [find_name(name, rows) is None for name in loaded.samples]]
    values = loaded.values.reindex(rows.index)
    unmatched = loaded.values.index.difference(rows.index)
    rows, notes = rows.join(embedded), [*loaded.notes, *notes]
    return replace(loaded, values=values, samples=rows, notes=notes, unmatched_ids=list(unmatched))


def get_phenotype_column(
    samples: pd.DataFrame, name: str, key: str, path: FilePath
) -> "pd.Series[str]":
    """Return the column ``name``, given by the parameter ``key``, with unified spelling."""
    if samples.columns.empty:
        raise InputError(
            f"{path} holds no phenotypes, so `{key}={name}` cannot be found. "
            "Give a sample sheet with `samples=FILE`."
        )
    column_name = require_name(name, samples.columns, f"{path} has no column '{name}' for `{key}`.")
    return unify_spelling(samples.iloc[:, list(samples.columns).index(column_name)])


def load_cohort(
    expression: ExpressionSource,
    label: str | None,
    *,
    samples: FilePath | None = None,
    positive_label: str | None = None,
    negative_label: str | None = None,
    platform: FilePath | None = None,
    patient: str | None = None,
    tissue: str | None = None,
    batch: str | None = None,
    covariates: Sequence[str] = (),
    time: str | None = None,
    event: str | None = None,
    event_label: str | None = None,
    horizon: float | None = None,
    target: str | None = None,
    allow_single_class: bool = False,
    orientation: str = "auto",
    feature_column: str | None = None,
    layer: str | None = None,
) -> CohortInputs:
    """Read and join a cohort's files. ``label``, ``patient`` and the like name columns.

    ``target`` is a continuous outcome. ``time`` and ``event`` are the outcome if there is no other.
    """
    from tbio.data.targets import Continuous, Survival

    is_survival = bool(time) and not (label or target) and horizon is None
    if target and (label or horizon is not None):
        raise InputError("Give one outcome: `target_column`, `label` or `horizon`.")
    if (target or is_survival) and (positive_label or negative_label):
        raise InputError("`positive_label` and `negative_label` need classes, from `label`.")
    if tissue and normalize_name(patient or INDEPENDENT) == INDEPENDENT:
        raise InputError("`tissue` combines each patient's samples, so give `patient=COLUMN` too.")
    if bool(time) != bool(event):
        raise InputError("Survival needs both `time=COLUMN` and `event=COLUMN`.")
    if horizon is not None and (not time or positive_label or negative_label):
        raise InputError(
            "`horizon` makes the classes from `time` and `event`. Set both, and leave "
            "`positive_label` and `negative_label` out."
        )
    phenotypes = [n for n in (label, target, patient, tissue, batch, time, event, *covariates) if n]
    options = ReadOptions(orientation, feature_column, layer, str(platform or ""))
    loaded = load_annotated_expression(expression, samples, phenotypes, options=options)
    source, notes = samples or loaded.source, list(loaded.notes)

    def read_column(key: str, name: str | None) -> Any:
        return get_phenotype_column(loaded.samples, name, key, source) if name else None

    def fill_within_patients(column: "pd.Series[Any]") -> "pd.Series[Any]":
        return column.fillna(column.groupby(patients).transform("first")) if tissue else column

    key = "target_column" if target else "label" if label else "event"
    labels = read_column(key, target or label or event)
    labels = mask_unknown_labels(labels, [positive_label, negative_label], notes)
    if patient and normalize_name(patient) == INDEPENDENT:
        patients: Any = labels.index.to_series().rename(None)
    else:
        patients = mask_unknowns(read_column("patient", patient)) if patient else None
    tissues, batches = read_column("tissue", tissue), read_column("batch", batch)
    times, events = read_column("time", time), read_column("event", event)
    labels = fill_within_patients(labels)
    with prefix_errors(source):
        if is_survival:
            times = fill_within_patients(mask_unknowns(times))
            survival = parse_survival(times, labels, event_label)
            labels = labels.where(survival.time.notna())
            notes.append(survival.note)
        elif horizon is not None:
            survival = parse_survival(times, events, event_label)
            if label and find_name(label, [event]) is None and not is_event_flag(labels, survival):
                raise DataError(
                    f"`horizon` predicts '{event}', but `label={label}` is another "
                    "phenotype. Leave one of the two settings out."
                )
            labels, positive_label, note = label_at_horizon(survival, horizon)
            notes.append(note)
    original = labels
    if not (target or is_survival or (allow_single_class and labels.nunique() == 1)):
        labels, positive_label = apply_contrast(labels, positive_label, negative_label, source)
    if (is_merged := labels.notna() & (labels != original)).any():
        preview = format_preview(original[is_merged].unique(), 20)
        notes.append(f"Merged into '{labels[is_merged].iloc[0]}': {preview}.")

    is_empty = loaded.values.isna().all(axis=1) & labels.notna()
    no_outcome = "outcome missing" if horizon is None else "status unknown at the horizon"
    exclusions = {"not in the sample sheet": list(loaded.unmatched_ids)}
    for reason, description, mask in (
        (no_outcome, "without a label" * (horizon is None), original.isna()),
        ("class outside the contrast", "outside the contrast", labels.isna() & original.notna()),
        ("no measured values", "that have no values", is_empty),
    ):
        exclusions[reason] = excluded = labels.index[mask].tolist()
        if excluded and description:
            preview = format_preview(excluded)
            notes.append(f"Left out {len(excluded):,} samples {description}: {preview}.")
    labels = labels[~is_empty].dropna().sort_index()
    ids = labels.index
    patients, tissues, batches, times, events = (
        None if column is None else column[ids]
        for column in (patients, tissues, batches, times, events)
    )
    for column in (patients, tissues):
        if column is not None and column.hasnans:
            raise InputError(
                f"{source}: column '{column.name}' is empty for "
                f"{format_preview(ids[column.isna()])}. Fill it in, or remove those rows."
            )
    clinical = {(column := read_column("covariates", n)).name: column[ids] for n in covariates}
    for name in clinical.keys() & {labels.name, find_name(time, clinical) if is_survival else None}:
        raise InputError(f"'{name}' is the label or outcome, so it cannot be in `covariates`.")
    outcome: Survival | Continuous | None = Continuous(labels) if target else None
    if is_survival:
        outcome = Survival(survival.time[ids], survival.event[ids].astype(int).rename("event"))
        times = events = None
    with prefix_errors(source):
        if not patient:
            others = [find_name(name, [labels.name]) is None for name in loaded.samples]
            patients, patient_notes = infer_patients(loaded.samples.loc[ids, others])
            notes += patient_notes
        if times is not None:  # An error that is raised after the study would waste the run.
            survival = parse_survival(times, events, event_label)
            _check_survival(labels, positive_label, patients, survival)
    if (genes := resolve_gene_symbols(loaded.features, platform)) is not None:
        notes.append(
            f"Found gene symbols for {genes.count():,} of {len(loaded.features):,} features."
        )
    cohort = CohortInputs(
        loaded.values.reindex(ids), labels, positive_label, patients, tissues, genes, notes, batches
    )
    table = pd.DataFrame(clinical) if clinical else None
    return replace(
        cohort, covariates=table, time=times, event=events, outcome=outcome, exclusions=exclusions
    )


def _check_survival(
    labels: "pd.Series[str]", positive_label: str | None, patients: Any, survival: Any
) -> None:
    survival.group_by_patient(labels.index if patients is None else patients)
    remedy = (
        "Leave `label` out for a survival signature, or set `horizon=TIME` to predict the status "
        "at that time"
    )
    require_uncensored_labels(labels, survival, remedy)
    classes = sorted(labels.unique())
    is_paired = patients is not None and (labels.groupby(patients).nunique() > 1).any()
    is_undecided = positive_label is None and len(classes) == 2
    if is_paired and is_undecided and infer_positive_index(classes) is None:
        raise DataError(
            f"Patients have samples of both {format_preview(classes)}, and survival is computed on "
            "the positive class, which those names do not decide. Set `positive_label`."
        )
