"""Many cohorts, from a table that names each one's files and phenotype."""

import re
import warnings
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from tbio.data.cells import parse_numbers
from tbio.data.names import normalize_name, require_name, require_unique_headings, unify_spelling
from tbio.errors import InputError, format_preview
from tbio.io.cohort import CohortInputs, load_cohort
from tbio.io.delimited import read_text_table
from tbio.io.streams import FilePath, expand_path

_REQUIRED_COLUMNS = ("name", "file", "phenotype_column")
# The table's column for each parameter that `load_cohort` and `prepare_cohort` name in messages.
FILE_COLUMNS = {"expression": "file", "samples": "samples_file", "platform": "platform_file"}
_COLUMN_OF_PARAMETER = {
    **FILE_COLUMNS,
    **dict.fromkeys(["label", "y"], "phenotype_column"),
    **dict.fromkeys(["patient", "groups"], "pair_column"),
    **{key: f"{key}_column" for key in ("time", "event")},
}


@dataclass(frozen=True)
class CohortEntry:
    """A row of the cohort table. Its files are read by `load`."""

    directory: Path
    name: str
    file: str | None = None
    phenotype_column: str | None = None
    samples_file: str | None = None
    platform_file: str | None = None
    cancer_type: str | None = None
    positive_label: str | None = None
    negative_label: str | None = None
    levels: str | None = None
    scale: str = "auto"
    pair_column: str | None = None
    time_column: str | None = None
    event_column: str | None = None
    event_label: str | None = None
    keep_features: str | None = None
    exclude_features: str | None = None

    def load_inputs(self, prefer_survival: bool = False) -> CohortInputs:
        """Read the files, or raise an `InputError` that says why the cohort cannot be used."""
        label, time, event = self.phenotype_column, self.time_column, self.event_column
        if self.file is None:
            raise InputError("Its row names no file.")
        settings: dict[str, Any] = {"patient": self.pair_column, **self.get_files()}
        if self._is_survival() or (prefer_survival and time and event):
            if not (event and (time := time or label)):
                raise InputError(
                    "Give it a phenotype_column, or a time_column and an event_column."
                )
            cohort = load_cohort(
                label=None, time=time, event=event, event_label=self.event_label, **settings
            )
        elif label is None:
            raise InputError("Its row has no phenotype_column.")
        else:
            settings |= {
                "positive_label": self.positive_label,
                "negative_label": self.negative_label,
            }
            cohort = load_cohort(label=label, **settings)
            cohort = replace(cohort, labels=self._encode_phenotype(cohort.labels))
        kept, excluded = (
            re.split(r"\s*[|,]\s*", cell.strip("[]")) if cell else ()
            for cell in (self.keep_features, self.exclude_features)
        )
        cohort = replace(cohort, keep_features=kept, exclude_features=excluded, scale=self.scale)
        return replace(cohort, name=self.name, cancer_type=self.cancer_type)

    def get_files(self) -> dict[str, Path]:
        """Return the row's paths, keyed by the parameters of `load_cohort`."""
        cells = {key: getattr(self, column) for key, column in FILE_COLUMNS.items()}
        return {
            key: self.directory / expand_path(cell.replace("\\", "/"))
            for key, cell in cells.items()
            if cell
        }

    def _is_survival(self) -> bool:
        if self.positive_label or self.negative_label or self.levels:
            return False
        if self.phenotype_column is None:
            return True
        phenotype = normalize_name(self.phenotype_column)
        time, event = self.time_column, self.event_column
        if time is None:
            return event is not None and normalize_name(event) != phenotype
        return phenotype in ("survival", normalize_name(time), normalize_name(event))

    def _encode_phenotype(self, labels: "pd.Series[str]") -> "pd.Series[Any]":
        """Return binary ``labels`` unchanged, and ordinal or continuous ones as numbers."""
        if self.levels:
            problem = f"Column '{labels.name}' has no value '{{}}', which levels lists."
            levels = re.split(r"\s*[|<]\s*", self.levels)
            order = [require_name(name, labels.unique(), problem.format(name)) for name in levels]
            return labels.map({name: rank for rank, name in enumerate(order)})
        if labels.nunique() <= 2:
            return labels
        numbers = parse_numbers(labels)
        if numbers.isna().any():
            raise InputError(
                f"Column '{labels.name}' has {labels.nunique()} values, among them "
                f"{format_preview(labels[numbers.isna()].unique(), 4)}. Name two as positive_label "
                "and negative_label, or put grades in order as levels (low|middle|high)."
            )
        return numbers


def translate_to_columns(message: object) -> str:
    """Replace each `` `parameter` `` in an error or a note by its column in the table."""
    return re.sub(
        r"`(\w+)([^`]*)`",
        lambda match: _COLUMN_OF_PARAMETER.get(match[1], match[1]) + match[2],
        str(message),
    )


def read_cohort_table(path: FilePath) -> list[CohortEntry]:
    """Read the table without loading its cohorts. Paths are relative to its directory."""
    table = read_text_table(path, _REQUIRED_COLUMNS)
    table.columns = pd.Index([re.sub(r"[ -]", "_", normalize_name(name)) for name in table.columns])
    for column in _REQUIRED_COLUMNS:
        require_name(column, table.columns, f"{path} has no column '{column}' for `cohorts`.")
    table = table.loc[:, table.columns.isin([field.name for field in fields(CohortEntry)[1:]])]
    require_unique_headings(table.columns, path)
    table = table.dropna(how="all").drop_duplicates()
    if table["name"].isna().any():
        files = format_preview(table["file"][table["name"].isna()])
        raise InputError(f"{path}: the rows of {files} have no name. Name every cohort.")
    if "cancer_type" in table:
        table["cancer_type"] = unify_spelling(table["cancer_type"])
    directory = expand_path(path).parent
    rows = ({str(key): cell for key, cell in row.dropna().items()} for _, row in table.iterrows())
    return [CohortEntry(directory, **row) for row in rows]


def read_cohorts(path: FilePath, *, prefer_survival: bool = False) -> list[CohortInputs]:
    r"""Read every cohort that a table lists.

    A cohort that cannot be read is skipped, with a warning.

    Parameters
    ----------
    path : str or path-like
        A table with the columns ``name``, ``file`` and ``phenotype_column``. Paths in it are
        relative to its directory. docs/consensus.md lists the optional columns.
    prefer_survival : bool, default=False
        Use survival as the outcome of cohorts that have a ``time_column`` and an ``event_column``.

    Returns
    -------
    list of CohortInputs
        The cohorts in table order, each with ``name``, ``values`` and ``phenotype``.

    Examples
    --------
    >>> import pathlib, tempfile, tbio
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "cohorts.csv")
    ...     _ = path.write_text("name,file,phenotype_column\nlung,lung.csv,stage\n")
    ...     _ = path.with_name("lung.csv").write_text(
    ...         "sample,stage,TP53,EGFR\ns1,early,1.5,2.5\ns2,late,3.5,4.5\n"
    ...     )
    ...     tbio.read_cohorts(path)
    [<CohortInputs lung: 2 samples, 2 features>]
    """
    cohorts = []
    for entry in read_cohort_table(path):
        try:
            cohorts.append(entry.load_inputs(prefer_survival))
        except InputError as error:
            warnings.warn(f"Left out {entry.name}: {translate_to_columns(error)}", stacklevel=2)
    return cohorts
