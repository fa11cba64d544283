"""The id column of a sample sheet, its repeated rows, and its alignment with a matrix."""

import re
import warnings
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from functools import cache, partial
from itertools import islice
from string import digits

import pandas as pd

from tbio.data.column_kinds import ColumnKind, ColumnProfile, profile_column
from tbio.data.names import find_headings, mask_matching_names
from tbio.data.sample_ids import (
    EXACT,
    PATIENT_BARCODE,
    SampleMatch,
    is_normal_barcode,
    match_samples,
)
from tbio.errors import InputError, format_preview

_SAMPLE_HEADING = (
    r"(sample|specimen|aliquot|array|library)s?.?(submitter.)?(id|name|barcode|accession)?"
    r"|id|barcode|geo.accession|obs_names"
)
_PATIENT_HEADING = r"(bcr.)?(patient|subject|donor|case|participant|record).?(id|barcode)?"
# GDC repeats a case's row for each treatment, whose own ids are then the only unique column.
_GDC_HEADING = r"cases?[._]submitter_id"
_NUMERIC_KINDS = (ColumnKind.ROW_NUMBER, ColumnKind.QUANTITY)
_HAS_DIGIT = re.compile(r".*\d.*")
_UUID = re.compile(r"\w{8}(-\w{4}){3}-\w{12}")


def _profile_column(sheet: pd.DataFrame, heading: str) -> ColumnProfile:
    return profile_column(re.sub(r"^column \d+$", "", heading), sheet[heading])


def _is_unique(sheet: pd.DataFrame, heading: str) -> bool:
    """Whether most rows have a value under ``heading``, which only identical rows share."""
    column = sheet[heading].dropna()
    return 2 * len(column) > len(sheet) and (
        len(column.array.unique()) == len(column)
        or sheet.loc[column.index].drop_duplicates()[heading].is_unique
    )


def _find_id_column(sheet: pd.DataFrame) -> str | None:
    """Choose by heading and content. Row numbers are the last choice, and quantities none."""
    get_profile = cache(partial(_profile_column, sheet))
    headings: list[str] = sheet.columns.tolist()
    # UUIDs often stand before the barcodes that other files use.
    headings.sort(key=lambda name: "id" in name.lower() and get_profile(name).matches_all(_UUID))
    samples, patients = (find_headings(headings, [p]) for p in (_SAMPLE_HEADING, _PATIENT_HEADING))
    unnumbered = (name for name in headings if get_profile(name).kind is not ColumnKind.ROW_NUMBER)
    with_digits = (name for name in headings if get_profile(name).matches_all(_HAS_DIGIT))
    first = list(islice(unnumbered, 1))
    # In order of preference: the headings, their kinds, and whether the values must be unique.
    rules: list[tuple[Iterable[str], Container[ColumnKind], bool]] = [
        ({"column 1"}.intersection(headings), [ColumnKind.NAME], True),
        ((name for name in samples if not get_profile(name).is_row_sequence), ColumnKind, True),
        (find_headings(headings, [_GDC_HEADING]), ColumnKind, False),
        (first, [ColumnKind.NAME], True),
        (samples, [ColumnKind.NAME], False),
        (patients, ColumnKind, True),
        (with_digits, [ColumnKind.NAME], True),
        (samples + patients, ColumnKind, False),
        (first, [ColumnKind.INTEGER], True),
        (headings[:1], [ColumnKind.ROW_NUMBER], False),
        (first, [ColumnKind.NAME, ColumnKind.WORD], False),
    ]
    for names, kinds, must_be_unique in rules:
        for name in names:
            if get_profile(name).kind in kinds and (not must_be_unique or _is_unique(sheet, name)):
                return name
    return None


def list_candidate_ids(sheet: pd.DataFrame) -> set[str]:
    """The values that may be sample ids, by which a matrix's orientation is recognised."""
    varied = sheet.columns[2 * sheet.nunique() > sheet.count()]
    headings = {name for name in varied if _profile_column(sheet, name).kind not in _NUMERIC_KINDS}
    headings.update(filter(None, [_find_id_column(sheet)]))
    return {cell for heading in headings for cell in sheet[heading].dropna().tolist()}


def index_by_sample(sheet: pd.DataFrame, path: object) -> pd.DataFrame:
    """Index ``sheet`` by its id column, without row numbers and with one row for each id."""
    column = _find_id_column(sheet)
    if column is None:
        raise InputError(
            f"{path} has no sample ids among its columns {format_preview(sheet.columns)}. Add a "
            "column headed 'sample'."
        )
    if column != column.rstrip(digits) == str(sheet[column].iloc[0]).rstrip(digits):
        raise InputError(f"{path} lacks a header: '{column}' looks like a sample's id. Add one.")
    first = sheet.columns[0]
    if column != first and _profile_column(sheet, first).kind is ColumnKind.ROW_NUMBER:
        sheet = sheet.drop(columns=first)
    sheet, conflicts = _merge_repeated_rows(sheet, column, path, None)
    if conflicts:
        warnings.warn(f"{path}: {_describe_conflicts(conflicts)}", stacklevel=3)
    return sheet.set_index(column)


def _merge_repeated_rows(
    sheet: pd.DataFrame, column: str, path: object, required: Sequence[str] | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return one row for each id, and the columns in which conflicting cells became missing.

    A conflict is an error in the ``required`` columns or, if that is None, in most columns.
    """
    if sheet[column].hasnans:
        sheet = sheet.dropna(subset=column)
    if sheet[column].is_unique:
        return sheet, []
    groups = sheet.groupby(column, sort=False)
    is_conflicting = groups.nunique() > 1
    conflicts = is_conflicting.columns[is_conflicting.any()]
    if required is None:
        required = conflicts.tolist() if 2 * len(conflicts) > is_conflicting.shape[1] else []
    if len(invalid := conflicts[mask_matching_names(conflicts, required)]):
        ids = is_conflicting.index[is_conflicting[invalid].any(axis=1)]
        raise InputError(
            f"{path} has differing rows for {format_preview(ids)} in its column '{column}': they "
            f"disagree on {format_preview(invalid)}. Keep one row for each sample."
        )
    merged = groups.first().mask(is_conflicting).reset_index()
    return merged[sheet.columns], conflicts.tolist()


def _describe_conflicts(conflicts: list[str]) -> str:
    return (
        f"Merged the rows that share an id. Where they disagree, in {format_preview(conflicts)}, "
        "the value is missing."
    )


def _match_id_column(
    ids: list[str], sheet: pd.DataFrame
) -> tuple[str, list[str], dict[int, SampleMatch]] | None:
    """Return the column that identifies most ``ids``, its distinct values, and the matches."""
    # The inexact rules are slow, and are tried on all columns only if no column has most ids.
    id_set = set(ids)
    counts = {
        name: len(id_set.intersection(cells.unique().tolist())) for name, cells in sheet.items()
    }
    has_most = any(
        2 * count > len(ids) and _profile_column(sheet, str(name)).kind is ColumnKind.NAME
        for name, count in counts.items()
    )
    candidates = []
    for heading in [str(name) for name, count in counts.items() if count or not has_most]:
        values = sheet[heading].dropna().unique().tolist()
        matches = match_samples(ids, values)
        if not matches:
            continue
        profile = _profile_column(sheet, heading)
        is_fallback = profile.kind in _NUMERIC_KINDS
        if is_fallback and profile.is_row_sequence and _find_id_column(sheet) != heading:
            continue  # this would match by position
        methods = Counter(match.method for match in matches.values())
        # A patient's row must not stand in for a sample that a sheet of samples lacks.
        is_coarse = methods[PATIENT_BARCODE] == len(matches)
        count = len({match.index for match in matches.values()}) / (2 if is_fallback else 1)
        rank = (not is_coarse, count, methods[EXACT], not is_coarse or -len(values[0]))
        candidates.append((rank, (heading, values, matches)))
        if methods[EXACT] == len(ids) and not is_fallback:
            break
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else None


def align_sheet(
    ids: pd.Index, sheet: pd.DataFrame, phenotypes: Sequence[str], path: object, matrix_path: object
) -> tuple[pd.DataFrame, list[str]]:
    """The sheet's rows for those of ``ids`` that it has, matched by id, and notes on the match."""
    names: list[str] = ids.tolist()
    if (best := _match_id_column(names, sheet)) is None:
        examples = sheet[_find_id_column(sheet) or sheet.columns[0]].head(3)
        raise InputError(
            f"{path} and {matrix_path} have no sample ids in common: the sheet starts with "
            f"{format_preview(examples)}, the matrix with {format_preview(ids[:3])}. "
            "Give the sheet a column that holds the matrix's ids, with one match for each."
        )
    column, values, matches = best
    by_patient = [names[query] for query in matches if matches[query].method == PATIENT_BARCODE]
    normals = set(filter(is_normal_barcode, by_patient))
    if len(normals) == len(by_patient):  # a cohort of normal tissue only
        normals = set()
    matches = {query: match for query, match in matches.items() if names[query] not in normals}
    queries = sorted(matches)
    keys = [values[matches[query].index] for query in queries]
    rows, conflicts = _merge_repeated_rows(
        sheet[sheet[column].isin(keys)], column, path, phenotypes
    )
    notes = [f"Matched {len(queries):,} samples by id to the sheet's {len(sheet):,} rows."]
    for method, count in Counter(match.method for match in matches.values()).items():
        query = next(query for query in queries if matches[query].method == method)
        if method != EXACT:
            notes.append(
                f"Matched {count:,} of them to column '{column}' {method}: '{names[query]}' is "
                f"'{values[matches[query].index]}'."
            )
    if normals:
        notes.append(
            f"Left out {len(normals):,} samples of normal tissue, since a patient's row describes "
            f"the tumour: {format_preview(sorted(normals), 3)}. A sheet of samples can label them."
        )
    notes += [_describe_conflicts(conflicts)] if conflicts else []
    if len(unmatched := ids.difference([*ids[queries], *normals])):
        notes.append(
            f"Left out {len(unmatched):,} samples that the sheet lacks: "
            f"{format_preview(unmatched)}."
        )
    rows = rows.iloc[pd.Index(rows[column]).get_indexer(pd.Index(keys))]
    return rows.set_axis(ids[queries]), notes
