"""GEO's SOFT files: a series' family, a DataSet, and a platform with its annotation."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, takewhile

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tbio.data.cells import parse_numeric_cells
from tbio.data.names import count_matches, find_headings
from tbio.errors import DataError, InputError, format_preview
from tbio.io import limits
from tbio.io.geo import NO_VALUES, TRUNCATED, build_sample_table
from tbio.io.layout import inspect_table
from tbio.io.matrix import Matrix, ReadOptions, read_matrix
from tbio.io.streams import InputFile, prefix_errors
from tbio.io.text_cells import clean_gene_names, trim_column

_ENTITY_LINE = re.compile(r"(?i)\^(database|series|dataset|platform|sample|annotation)\b")
_TABLE_MARKER = re.compile(r"(?i)!\w+_table_(begin|end)")
_SYMBOL_HEADING = "[^,;]*(symbol[^,;]*|gene.?name)|genes?|gene.assignment"
_DATASET_SAMPLE = re.compile(r"#(GSM\d+) = (?:Value for \1: )?(.*?)(?:; src: ?(.*))?")


@dataclass
class _Entity:
    kind: str
    accession: str
    fields: list[tuple[str, str]] = field(default_factory=list)
    comments: list[str] = field(default_factory=list)
    table: list[str] = field(default_factory=list)

    def get_field(self, name: str) -> str:
        return next((value for key, value in self.fields if key == name), "")

    def parse_columns(self, *patterns: str) -> dict[str, pa.ChunkedArray]:
        """The columns whose headings match. SOFT never quotes, and may omit empty last cells."""
        header = [name.strip() for line in self.table[:1] for name in line.split("\t")]
        indices = {name: header.index(name) for name in find_headings(header, patterns)}
        width = max(indices.values(), default=0) + 1
        lines = pa.chunked_array([self.table[1:]], pa.string())
        lines = pc.binary_join_element_wise(lines, "\t" * width, "")
        lines = lines.filter(pc.invert(pc.utf8_is_space(lines)))
        rows = pc.split_pattern(lines, "\t", max_splits=width)
        return {name: trim_column(pc.list_element(rows, index)) for name, index in indices.items()}

    def parse_probes(self) -> pd.DataFrame:
        columns = self.parse_columns("id(_ref)?", _SYMBOL_HEADING)
        return pd.DataFrame({name: clean_gene_names(cells) for name, cells in columns.items()})

    def parse_values(self, reference: "pd.Series[float] | None") -> "pd.Series[float]":
        """Return a sample's values, which share the index of ``reference`` if the ids agree."""
        if len(columns := self.parse_columns("ID_REF", "VALUE")) != 2:
            raise DataError(f"the table of {self.accession} lacks ID_REF or VALUE.")
        id_cells, cells = columns.values()
        values, is_text = parse_numeric_cells(cells)
        if is_text.any():
            raise DataError(
                f"the text '{cells[int(is_text.argmax())]}' stands among the values of "
                f"{self.accession}. Replace it with a number, or null if it is missing."
            )
        ids = pd.Index(id_cells.to_pandas(), name="ID_REF")
        if reference is not None and ids.equals(reference.index):
            return pd.Series(values, reference.index)
        return pd.Series(values, ids).groupby(level=0, sort=False).mean()


def is_soft(file: InputFile) -> bool:
    return bool(_ENTITY_LINE.match(file.head))


def _iter_entities(file: InputFile) -> Iterator[_Entity]:
    entity, lines = _Entity("", ""), chain(file.iter_lines(), ["^end"])
    for line in lines:
        key, _, value = (part.strip() for part in line[1:].partition("="))
        if line.startswith("^"):
            yield entity
            entity = _Entity(key.lower(), value)
        elif _TABLE_MARKER.match(line):
            entity.table = list(takewhile(lambda row: not _TABLE_MARKER.match(row), lines))
            if entity.table[-1:] == ["^end"]:
                raise InputError(TRUNCATED.format(file.path))
        elif line.startswith("!"):
            entity.fields.append((key.partition("_")[2], value))
        elif line.startswith("#"):
            entity.comments.append(line.strip())


def read_soft_platforms(file: InputFile) -> list[pd.DataFrame]:
    """Each platform's probes, with the columns that may hold their symbols."""
    entities = takewhile(lambda entity: entity.kind != "sample", _iter_entities(file))
    return [entity.parse_probes() for entity in entities if entity.kind != "series"]


def read_soft_samples(file: InputFile) -> pd.DataFrame:
    """A family's characteristics and fields, or a DataSet's subsets, by sample."""
    fields: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for entity in _iter_entities(file):
        if entity.kind == "sample":
            fields[entity.accession] += entity.fields
        elif entity.kind == "subset":
            subset = entity.get_field("type"), entity.get_field("description")
            for sample in entity.get_field("sample_id").split(","):
                fields[sample.strip()].append(subset)
        for match in filter(None, map(_DATASET_SAMPLE.fullmatch, entity.comments)):
            fields[match[1]] += [("title", match[2]), ("source_name_ch1", match[3] or "")]
    if not fields:
        raise InputError(f"{file.path} describes no samples. Give a platform as `platform`.")
    return build_sample_table(fields)


def read_soft(file: InputFile, options: ReadOptions) -> tuple[str, Matrix]:
    """A DataSet, or the samples of one platform of a family. Features are in rows."""
    samples: dict[str, dict[str, pd.Series[float]]] = defaultdict(dict)
    path, probes, fields, declared_ids, cell_count = file.path, {}, {}, set(), 0
    for entity in _iter_entities(file):
        if entity.kind == "dataset":
            return "GEO DataSet", _read_dataset(file)
        if entity.kind == "series":
            declared_ids |= {value for key, value in entity.fields if key == "sample_id"}
        elif entity.kind == "platform" and not (table := entity.parse_probes()).empty:
            probes[entity.accession] = table.groupby(table.columns[0]).first()
        elif entity.kind == "sample":
            if entity.table[1:]:
                columns = samples[entity.get_field("platform_id")]
                with prefix_errors(path):
                    reference = next(iter(columns.values()), None)
                    columns[entity.accession] = entity.parse_values(reference)
                cell_count += len(entity.table)
                limits.check_limit(path, cell_count, limits.MAX_CELLS, "cells")
            if entity.table or entity.get_field("data_row_count") == "0" or not samples:
                fields[entity.accession] = entity.fields
    if missing := format_preview(sorted(declared_ids - set(fields))):
        raise InputError(f"{path} is cut short: it lacks {missing}. Download it again.")
    if not samples:
        read_soft_samples(file)  # raises for a platform
        raise InputError(NO_VALUES.format(path))

    def rank_platform(name: str) -> tuple[bool, int, bool]:
        is_named = [name] == re.findall(r"GPL\d+", (options.platform or "").upper())[-1:]
        feature_count = count_matches(options.feature_ids, next(iter(samples[name].values())).index)
        return is_named, feature_count, count_matches(options.sample_ids, samples[name]) > 0

    best, *others = sorted(samples, key=rank_platform, reverse=True)
    if others and rank_platform(best) == rank_platform(others[0]):
        sizes = [f"{name} ({len(columns)} samples)" for name, columns in samples.items()]
        raise InputError(
            f"{path} holds several platforms: {format_preview(sizes)}. Choose one, as in "
            f"`platform={best}`, or give `samples` with the samples of one."
        )
    values = pd.DataFrame(samples[best])
    annotations = probes.get(best, pd.DataFrame()).reindex(values.index)
    phenotypes = build_sample_table({sample: fields[sample] for sample in values.columns})
    return f"GEO family on {best}", Matrix(values, annotations, phenotypes)


def _read_dataset(file: InputFile) -> Matrix:
    samples, layout = read_soft_samples(file), inspect_table(file)
    text_columns = [name for name in layout.header if not name.startswith("GSM")]
    matrix = read_matrix(layout, ReadOptions(feature_column=layout.header[0]), text_columns)
    if "Gene symbol" not in (probes := matrix.row_annotations):
        probes = probes.rename(columns={"IDENTIFIER": "symbol"}).replace("--Control", None)
    return Matrix(matrix.values, probes, samples.reindex(matrix.values.columns))
