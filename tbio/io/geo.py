"""GEO's series matrix, and the descriptions of samples that it shares with SOFT files."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pandas as pd

from tbio.data.names import MISSING_TOKENS, normalize_name
from tbio.errors import InputError
from tbio.io.layout import Layout
from tbio.io.matrix import Matrix, ReadOptions, read_matrix
from tbio.io.streams import InputFile

TRUNCATED = "{} is cut short: its table has no end. Download it again."
NO_VALUES = (
    "{} describes samples but has no expression values. For RNA-seq, GEO keeps the counts in a "
    "separate file: give that as `expression` and this as `samples`."
)


def require_whole_series(file: InputFile) -> None:
    is_series = file.head.startswith(("!Series_", "!Sample_"))
    if is_series and isinstance(file.content, bytes) and file.content.rfind(b"_table_end") < 0:
        raise InputError(TRUNCATED.format(file.path))


def is_series_matrix(layout: Layout) -> bool:
    return any(row[0].startswith("!series_matrix_table_begin") for row in layout.preamble)


def read_series_matrix(layout: Layout, options: ReadOptions) -> Matrix:
    if not layout.first_rows:
        raise InputError(NO_VALUES.format(layout.path))
    matrix = read_matrix(
        layout, ReadOptions(feature_column=options.feature_column or layout.header[0])
    )
    samples = parse_series_samples(layout).reindex(matrix.values.columns)
    return replace(matrix, column_annotations=samples)


def parse_series_samples(layout: Layout) -> pd.DataFrame:
    rows = [row for row in layout.preamble if row[0].startswith("!Sample_")]
    samples = {}
    for index, sample in enumerate(layout.header[1:], 1):
        samples[sample] = [(row[0].partition("_")[2], row[index]) for row in rows if row[index:]]
    return build_sample_table({sample: fields for sample, fields in samples.items() if sample})


def build_sample_table(samples: Mapping[str, Iterable[tuple[str, str]]]) -> pd.DataFrame:
    """One row per sample, with a column for each ``key: value`` characteristic and other field."""
    characteristics: dict[str, dict[str, str]] = defaultdict(dict)
    fields: dict[str, dict[str, str]] = defaultdict(dict)
    spelling: dict[str, str] = {}
    for sample, cells in samples.items():
        for field, cell in cells:
            # Each cell is read by its own key: a sample that lacks one has the rest a row higher.
            key, colon, value = cell.partition(":")
            if colon and field.startswith("characteristics"):
                key = key.strip() + (" (ch2)" if field.endswith("_ch2") else "")
                column = characteristics[spelling.setdefault(normalize_name(key), key)]
            else:
                column, value = fields[field], cell
            if normalize_name(value) not in MISSING_TOKENS:
                column[sample] = "; ".join(filter(None, [column.get(sample), value.strip()]))
    columns = characteristics | fields | characteristics  # Characteristics come first, and win.
    return pd.DataFrame(columns, index=pd.Index(list(samples), name="sample"), dtype="str")
