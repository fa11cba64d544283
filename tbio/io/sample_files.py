"""A cohort that is given as one file for each sample, in a directory or a list."""

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from tbio.data.names import count_matches, find_headings
from tbio.errors import InputError, format_preview
from tbio.io.headings import VALUE_MEASURES
from tbio.io.streams import FilePath, expand_path

ExpressionSource = FilePath | Sequence[FilePath]

# Quantifiers write many files, of which these hold the values. Gene-level files come first.
_QUANTIFIER_FILES = (
    *(r"quant\.genes\.sf", r"quant\.sf", r"abundance\.tsv", r"genes\.results"),
    *(r"isoforms\.results", r"ReadsPerGene\.out\.tab", r"star_gene_counts\.tsv"),
    *(r"gene_abund\w*\.\w+", r"t_data\.ctab", r"genes\.fpkm_tracking", r"results\.xprs"),
)
_AUXILIARY_FILE = re.compile(
    r"(?i)(^|/)(\.|~\$|logs?/)|(^|/)(readme|manifest|annotations|metadata|filelist|samples\.|"
    r".*sample.?sheet)[^/]*$|\.(summary|log|json|md|html|pdf|png|bam|bai|sh)$"
)
_SUFFIXES = re.compile(
    r"(?i)((^|[._-])(out|tab|genes?|isoforms|results|rna_seq|augmented|star|htseq|(feature)?counts?"
    r"|quant|sf|abundance|txt|[ct]sv|xlsx|gz|bz2|xz|rcc|fpkm|tracking|t_data|ctab|xprs|abund)"
    r"|[._-]?ReadsPerGene)+$"
)
_MIN_SHARED_FRACTION = 0.5


def list_sample_files(source: ExpressionSource) -> tuple[FilePath, list[Path]]:
    """Return a name for ``source``, and its per-sample files, or none if it is a single file."""
    if not isinstance(source, str | os.PathLike):
        if not source:
            raise InputError("`expression` is an empty list. Give one file for each sample.")
        if len(source) == 1:
            return list_sample_files(source[0])
        files = [f for path in source for f in list_sample_files(path)[1] or [expand_path(path)]]
        return files[0].absolute().parent, files
    if not os.path.isdir(directory := expand_path(source)):  # noqa: PTH112 (never raises)
        return source, []
    # Deeper directories hold logs and indices.
    files = sorted(file for pattern in ("*", "*/*", "*/*/*") for file in directory.glob(pattern))
    names = {file: file.relative_to(directory).as_posix() for file in files if file.is_file()}
    files = [file for file, name in names.items() if not _AUXILIARY_FILE.search(name)]
    for pattern in _QUANTIFIER_FILES:
        if matches := [file for file in files if re.search(rf"{pattern}(\.gz)?$", file.name)]:
            return source, matches
    if not files:
        raise InputError(f"{source} is a directory without data files. Give one for each sample.")
    return source, files


def join_sample_files(
    files: Sequence[FilePath], tables: list[pd.DataFrame], sample_ids: Collection[str]
) -> pd.DataFrame:
    """Concatenate the files' samples-by-features ``tables``, and name the samples."""
    features = tables[0].columns
    for file, table in zip(files, tables, strict=True):
        shared_count = len(features.intersection(table.columns))
        if shared_count < _MIN_SHARED_FRACTION * max(len(features), table.shape[1]):
            raise InputError(
                f"{file} ({format_preview(table.columns, 3)}) and {files[0]} "
                f"({format_preview(features, 3)}) share only {shared_count:,} features. Give only "
                "per-sample files that were quantified with one annotation."
            )
    values = pd.concat(tables)
    if len(values) > len(files):
        return values
    if len(measures := find_headings(values.index.str.lower(), VALUE_MEASURES)) > 1:
        raise InputError(
            f"{files[0]} and the other files hold different measures ({format_preview(measures)}). "
            "Give only per-sample files that one tool wrote."
        )
    paths = [Path(file).absolute() for file in files]
    namings = [
        [_SUFFIXES.sub("", path.name) or path.parent.name for path in paths],
        [path.parent.name for path in paths],
        values.index.tolist(),
        [path.name for path in paths],
    ]
    names = max(namings, key=lambda ids: (len(set(ids)), count_matches(sample_ids, ids)))
    return values.set_axis(pd.Index(names, name="sample"))
