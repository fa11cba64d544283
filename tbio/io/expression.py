"""Expression matrices, from any supported format to a table of samples by features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import pyarrow as pa

from tbio.data.names import find_headings
from tbio.errors import InputError, format_preview
from tbio.io.delimited import SUMMARY_NAME
from tbio.io.features import clean_features
from tbio.io.headings import VALUE_MEASURES
from tbio.io.matrix import ReadOptions as ReadOptions
from tbio.io.matrix_formats import ANNDATA, TABLE, read_matrix_file
from tbio.io.measures import select_samples
from tbio.io.orientation import has_features_in_rows
from tbio.io.sample_files import ExpressionSource, join_sample_files, list_sample_files
from tbio.io.streams import FilePath, InputFile

ORIENTATIONS = ("auto", "features_in_rows", "samples_in_rows")


@dataclass(frozen=True)
class Expression:
    """A samples-by-features matrix, with sample and feature annotations and processing notes."""

    source: FilePath
    values: pd.DataFrame
    samples: pd.DataFrame
    features: pd.DataFrame
    notes: list[str]
    unmatched_ids: Sequence[str] = ()  # samples that a sheet lacks


def read_expression(
    path: ExpressionSource,
    orientation: str = "auto",
    *,
    feature_column: str | None = None,
    layer: str | None = None,
    platform: str | None = None,
) -> pd.DataFrame:
    r"""Read an expression matrix as a table of samples by features.

    Features that share a name are averaged.

    Parameters
    ----------
    path : str, path-like or list of those
        A table (text, Excel or Parquet), or a GCT, AnnData, GEO series matrix or SOFT file.
        Text may be compressed. A directory or a list holds one file for each sample.
    orientation : {"auto", "features_in_rows", "samples_in_rows"}, default="auto"
        What the rows of the file are. With "auto" the names decide, and otherwise an axis that is
        at least twice as long as the other holds the features.
    feature_column : str, default=None
        The column that names the features. By default, the first with nearly unique identifiers.
    layer : str, default=None
        The layer to read from an AnnData file, or ``"raw"``. By default, ``X``.
    platform : str, default=None
        The platform to read from a GEO family that has several, such as ``"GPL96"``.

    Returns
    -------
    pandas.DataFrame of shape (n_samples, n_features)
        The values, indexed by sample id, with NaN for missing ones.

    Raises
    ------
    InputError
        If the file cannot be read as a matrix.

    Examples
    --------
    >>> import pathlib, tempfile, tbio
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "expression.csv")
    ...     _ = path.write_text("gene,s1,s2\nTP53,1.5,2.5\nEGFR,3.5,NA\n")
    ...     X = tbio.read_expression(path)
    >>> X.loc["s2"].to_dict()
    {'TP53': 2.5, 'EGFR': nan}
    """
    return load_expression(path, ReadOptions(orientation, feature_column, layer, platform)).values


def load_expression(path: ExpressionSource, options: ReadOptions) -> Expression:
    """Read a matrix, oriented by any known ids. Phenotypes are never read as features."""
    if options.orientation not in ORIENTATIONS:
        choices = ", ".join(ORIENTATIONS)
        raise InputError(f"`orientation={options.orientation}` must be one of {choices}.")
    source, files = list_sample_files(path)
    if files:
        options = replace(options, orientation="features_in_rows", phenotypes=())
    paths: Sequence[FilePath] = files or [source]
    parts = [_load_file(file, options) for file in paths]
    loaded, ids = parts[0], parts[0].values.index
    if files or (len(ids) == 1 and find_headings(ids, VALUE_MEASURES)):
        values = join_sample_files(paths, [part.values for part in parts], options.sample_ids)
        features = pd.concat(part.features for part in parts)
        features = features[~features.index.duplicated()].reindex(values.columns)
        note = f"Joined {len(files):,} files as {len(values):,} samples. Of the first file:"
        notes = [note] * bool(files) + loaded.notes
        loaded, ids = Expression(source, values, values.iloc[:, :0], features, notes), values.index
    if ids.has_duplicates:
        raise InputError(
            f"{source} has more than one sample called "
            f"{format_preview(ids[ids.duplicated()].unique())}. Give each sample its own id, and "
            "link a patient's samples with `patient`."
        )
    return loaded


def _load_file(path: FilePath, options: ReadOptions) -> Expression:
    file_format, matrix = read_matrix_file(InputFile(path), options)
    pa.default_memory_pool().release_unused()
    id_name = matrix.values.index.name
    is_inferred = file_format == TABLE and not options.feature_column
    features_in_rows = options.orientation == "features_in_rows"
    if options.orientation == "auto" and file_format != ANNDATA:
        features_in_rows = not is_inferred or has_features_in_rows(matrix, options, path)
    matrix = matrix.transpose() if features_in_rows else matrix
    matrix = matrix.move_to_annotations(options.phenotypes)
    notes: list[str] = []
    if "" in (ids := matrix.values.index):
        raise InputError(
            f"{path}: a sample has values but no id. Name it or delete it, or move the header one "
            "cell to the right if R wrote it."
        )
    if file_format != TABLE:  # Other formats declare their samples, to which users may add totals.
        options = replace(options, sample_ids=ids[~ids.str.fullmatch(SUMMARY_NAME)].tolist())
    matrix = select_samples(matrix, options, path, notes)
    if matrix.values.index.has_duplicates:  # GDC's exports repeat whole rows.
        tables = matrix.values, matrix.row_annotations
        rows = pd.concat([table.reset_index(allow_duplicates=True) for table in tables], axis=1)
        hashes = pd.util.hash_pandas_object(rows, index=False)
        matrix = matrix.select_rows(~hashes.duplicated().to_numpy())
    summary = (
        f"Read a {file_format} of {matrix.values.shape[1]:,} features and {len(matrix.values):,} "
        f"samples, with {'features' if features_in_rows else 'samples'} in rows."
    )
    samples = matrix.row_annotations
    if names := [*matrix.column_annotations, *(samples if file_format == TABLE else ())]:
        notes.append(
            f"Set aside as annotation, not measurements: {format_preview(names)}."
            + f" The ids are in column '{id_name}'." * bool(id_name)
        )
    values, features = clean_features(matrix, path, notes, is_inferred and features_in_rows)
    return Expression(path, values, samples, features, [summary, *notes])
