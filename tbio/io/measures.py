"""Separation of a table's samples from their other measures, and from statistics."""

import re
from collections import Counter
from itertools import filterfalse

import pandas as pd

from tbio.data.sample_ids import match_samples
from tbio.errors import InputError, format_preview
from tbio.io.headings import VALUE_MEASURES, is_annotation_heading, is_statistic_heading
from tbio.io.matrix import Matrix, ReadOptions

_QUALITY = (
    r"detection(.?p.?val(ue)?s?|.score)?|bead.std(err|ev)|avg.nbeads|narrays|array.stdev"
    r"|(min|max).signal|abs.call|call|flags?|std.?(err|dev)|s[de]|p.?val(ue)?|scaled.estimate"
    r"|(razor...)?(unique.)?peptides|(ms.ms|spectral|reporter.intensity).count|cov(erage)?|raw"
    r"|(un)?methylated.signal|signal.[ab]|stranded.(first|second)|(tpm|fpkm(.uq)?).unstranded"
    r"|isopct|reads.per.million.mirna.mapped|median.length.normalized|genomic.coordinate"
    r"|(fpkm.)?conf.(lo|hi)|unshared.log.ratio|pg.nrof\w+|norm(?=[.)])"
)
_AFFIXED = r"(?i)(?:(?P<before>.+?)[-_. :(]+)?(?:{0})\)?|(?:{0})[-_. :]+(?P<after>.+)".format
_MEASURE_PATTERNS = [_AFFIXED(measure) for measure in (_QUALITY, *VALUE_MEASURES)]
ANY_MEASURE = _AFFIXED("|".join([_QUALITY, *VALUE_MEASURES]))
_NUMBERED = re.compile(r"\d|[-_. ][A-Za-z]$")  # as replicates are: T1, WT_a
_MASS_SPECTROMETRY = re.compile(r"(?i)(lfq|reporter).intensity|^(majority.)?protein.ids$")
_EXCLUSION_FLAGS = ("reverse", "potential contaminant", "contaminant", "only identified by site")


def _split_heading(heading: str) -> tuple[int, str]:
    """Return the measure's rank, which is 0 for a quality measure, and the sample's name."""
    matches = enumerate(re.fullmatch(pattern, heading) for pattern in _MEASURE_PATTERNS)
    splits = [(rank, match["before"] or match["after"] or "") for rank, match in matches if match]
    # The longest measure wins: 'S1.MIN_Signal' is not the signal of 'S1.MIN'.
    return min(splits, key=lambda split: len(split[1]))


def _find_samples(headings: list[str], is_proteomics: bool) -> dict[str, str]:
    """Map each heading of values to its sample's name, which is empty in one sample's file."""
    parts = {h: _split_heading(h) for h in filter(re.compile(ANY_MEASURE).fullmatch, headings)}
    annotations = set(filter(is_annotation_heading, headings))
    # Beside p-values, a few unnumbered columns are contrasts, group means or test statistics.
    unnumbered = set(filterfalse(_NUMBERED.search, headings)) - annotations - parts.keys()
    if sum(map(is_statistic_heading, annotations)) > 1 and len(unnumbered) < 2 * len(annotations):
        annotations |= unnumbered
    plain = set(headings) - annotations - parts.keys()
    values = {h: part for h, part in parts.items() if part[0] and h not in annotations}
    bare = [heading for heading, (_, name) in values.items() if not name]
    measure_counts = Counter(name for _, name in parts.values())
    for rank in sorted({rank for rank, name in values.values() if name}):
        names = {h: name for h, (r, name) in values.items() if r == rank and name}
        is_paired = all(measure_counts[name] > 1 and name not in plain for name in names.values())
        is_intensity = is_proteomics and "intensity" in min(names).lower()
        if is_paired and not is_intensity and (len(names) > 1 or not bare):
            return names
        if is_intensity:
            # MaxQuant sums each reporter channel over the experiments.
            return {h: name for h, name in names.items() if not name.isdecimal()} or names
    # Quantifiers add columns of their own, but do not number them as samples are numbered.
    has_few_others = len(plain) < 2 * len(parts) or "gProcessedSignal" in bare
    if bare and has_few_others and not re.search(r"\d", "".join([*plain, *values])):
        return {min(bare, key=parts.__getitem__): ""}
    annotations |= {heading for heading, (_, name) in parts.items() if not name or name in plain}
    return {heading: heading for heading in headings if heading not in annotations}


def _find_unlike_samples(values: pd.DataFrame, names: dict[str, str]) -> set[str]:
    """Return the unnumbered rows that are constant, or integers where samples have fractions."""
    numbered = list(filter(_NUMBERED.search, names))
    if len(numbered) < 2 or not (unnumbered := list(names.keys() - numbered)):
        return set()
    rows = values.loc[unnumbered]
    has_fractions = bool((values.loc[numbered[:2]] % 1 > 0).any(axis=None))
    is_integer = ~(rows % 1 > 0).any(axis=1) & has_fractions
    is_constant = ~(rows.max(axis=1) > rows.min(axis=1)) & (values.shape[1] > 10)
    return set(rows.index[is_integer | is_constant])


def select_samples(matrix: Matrix, options: ReadOptions, path: object, notes: list[str]) -> Matrix:
    """Keep the rows of ``matrix`` that are samples, under the samples' names.

    The only row of one sample's file keeps the name of its measure.
    """
    headings = matrix.values.index.tolist()
    id_heading = str(matrix.values.columns.name)
    is_proteomics = any(map(_MASS_SPECTROMETRY.search, [id_heading, *headings]))
    names = _find_samples(headings, is_proteomics)
    for heading in _find_unlike_samples(matrix.values, names):
        del names[heading]
    if len(names) < len(set(headings)):  # Whatever the sheet lists is a sample.
        matches = match_samples(headings, list(options.sample_ids))
        names = {headings[index]: headings[index] for index in matches} | names
    if not names:
        raise InputError(
            f"{path} holds statistics ({format_preview(headings)}), not samples. Give the matrix "
            "from which they were computed."
        )
    if others := [heading for heading in headings if heading not in names]:
        notes.append(f"Left out statistics and other measures: {format_preview(others)}.")
        matrix = matrix.select_rows(~matrix.values.index.isin(others))
    if measures := [heading for heading, name in names.items() if name != heading]:
        notes.append(f"Read the values from {format_preview(measures, 2)}.")
        names = {h: names[h] for h in measures if names[h] and h not in options.sample_ids}
        values, samples = matrix.values.rename(names), matrix.row_annotations.rename(names)
        matrix = Matrix(values, samples, matrix.column_annotations)
    return _clean_protein_groups(matrix, notes) if is_proteomics and measures else matrix


def _clean_protein_groups(matrix: Matrix, notes: list[str]) -> Matrix:
    """MaxQuant writes 0 for a protein that was not quantified, and flags decoys with a +."""
    values, annotations = matrix.values.mask(matrix.values == 0), matrix.column_annotations
    flags = annotations.loc[:, annotations.columns.str.lower().isin(_EXCLUSION_FLAGS)]
    is_excluded = (flags == "+").any(axis=1).to_numpy() | values.columns.str.match(r"(REV|CON)__")
    notes.append(
        f"Took zero intensities for missing, and left out {is_excluded.sum():,} decoy, contaminant "
        "or site-only protein groups."
    )
    return Matrix(values.loc[:, ~is_excluded], matrix.row_annotations, annotations[~is_excluded])
