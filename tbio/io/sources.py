"""Resolution of source names in ``data.`` settings, such as ``GSE102238``, to files."""

import re
import sys
import tomllib
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import pandas as pd

from tbio.errors import InputError, format_preview
from tbio.filesystem import is_file
from tbio.io import conversions, download
from tbio.io.cohort_table import FILE_COLUMNS, CohortEntry, read_cohort_table
from tbio.io.download import DownloadError, cache_derived_file
from tbio.io.layout import inspect_table
from tbio.io.platform import read_gene_symbols
from tbio.io.samples import read_samples
from tbio.io.soft import is_soft
from tbio.io.streams import InputFile

_CATALOG = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def resolve_sources(data: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``data`` with each source name replaced by its file, downloaded if necessary.

    A source's dependencies, such as STRING's names, are filled in if ``data`` has their key.
    A local file of the same name takes precedence. One error lists all failed downloads.
    """
    failures: list[str] = []
    resolved = _resolve_settings(data, failures)
    if data.get("cohorts"):
        resolved["cohorts"] = _resolve_cohort_table(data["cohorts"], failures)
    if failures:
        raise DownloadError("\n".join(dict.fromkeys(failures)))
    return resolved


def _resolve_settings(data: Mapping[str, Any], failures: list[str]) -> dict[str, Any]:
    resolved = dict(data)
    for key in _CATALOG["settings"]:
        for name in _as_list(resolved.get(key)):
            source = _parse_source(key, name)
            try:
                if source and (path := _fetch_source(resolved, key, *source)):
                    files = [str(path) if old == name else old for old in _as_list(resolved[key])]
                    resolved[key] = files[0] if isinstance(resolved[key], str) else files
            except DownloadError as error:
                failures.append(str(error))
    return resolved


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _parse_source(key: str, name: object) -> tuple[str, str] | None:
    """The kind of source that a setting names, and its accession or version."""
    if not isinstance(name, str) or is_file(name):
        return None
    source_name, _, version = name.strip().lower().partition("@")
    for kind in _CATALOG["settings"][key]:
        if pattern := _CATALOG["accessions"].get(kind):
            if re.fullmatch(pattern, accession := name.strip().upper()):
                return kind, accession
        elif source_name == kind:
            pinned = _CATALOG["versions"].get(kind, "")
            if version and not pinned:
                raise InputError(f"{kind} has no versions to choose from. Give {key}={kind}.")
            if version and not re.fullmatch(re.sub(r"\d+", r"\\d+", re.escape(pinned)), version):
                raise InputError(f"'{name}' names no version. Write it like {kind}@{pinned}.")
            return kind, version or pinned
    return None


def _format_urls(name: str, version: str) -> list[str]:
    accession = version.split("-")[0]
    fields = {"accession": accession, "group": re.sub(r"\d{1,3}$", "nnn", accession)}
    return [url.format(version=version, **fields) for url in _CATALOG["urls"][name]]


def _download_source_files(version: str, *names: str) -> list[Path]:
    """Return the paths of the files that the catalog lists under ``names``."""
    files = [_format_urls(name, version) for name in names]
    if names[0] in _CATALOG["notices"] and not all(download.is_cached(urls[0]) for urls in files):
        print(_CATALOG["notices"][names[0]], file=sys.stderr)
    return download.download_files(*files)


def _fetch_source(data: dict[str, Any], key: str, kind: str, version: str) -> Path | None:
    """Return the file for the setting ``key``, and fill in its dependencies in ``data``."""
    match kind:
        case "series":
            matrix = _fetch_series_matrix(version)
            return matrix if key == "samples" else _fetch_series_values(data, version, matrix)
        case "platform":  # A family has its platforms' tables, among which the accession chooses.
            files = map(InputFile, filter(is_file, _as_list(data.get("expression"))))
            return None if any(map(is_soft, files)) else _download_source_files(version, kind)[0]
        case "string":
            links = "string_channels" if data.get("without_channels") else "string_links"
            tables = ["string_names"] * ("names" in data) + [links] * (key == "network")
            *names, path = _download_source_files(version, *tables)
            if names:
                data["names"] = [str(names[0]), *_as_list(data["names"])]
            return path
        case "go":
            if data.get("ontology", "") is None:
                data["ontology"] = f"go@{version}"
            return _download_source_files(version, key if key == "ontology" else kind)[0]
        case "kegg":
            paths = _download_source_files(version, "kegg_pathways", "kegg_links", "kegg_genes")
            return cache_derived_file("kegg.gmt", conversions.convert_kegg_to_gmt, *paths)
        case "tsgene" | "intogen":
            return _fetch_gene_list(data, kind, version)
    cds = _fetch_coding_sequences(version)
    if key != "negatives" or not is_file(data.get("positives") or ""):
        return cds
    select = partial(conversions.select_negative_sequences, sample=kind == "cds-sample")
    name = "sampled_genes.fasta" if kind == "cds-sample" else "other_genes.fasta"
    return cache_derived_file(name, select, Path(data["positives"]).expanduser(), cds)


def _fetch_gene_list(data: dict[str, Any], kind: str, version: str) -> Path:
    """Return the list or, for a study of sequences, its genes' coding sequences."""
    (genes,) = _download_source_files(version, kind)
    if kind == "intogen":
        genes = cache_derived_file("intogen.tsv", conversions.extract_intogen_drivers, genes)
    if "negatives" not in data or "network" in data:
        return genes
    # Sequences of two releases would let the classes be told apart by release.
    source = _parse_source("negatives", data["negatives"])
    cds = _fetch_coding_sequences(source[1] if source else _CATALOG["versions"]["cds"])
    return cache_derived_file(f"{genes.stem}.fasta", conversions.select_gene_sequences, genes, cds)


def _fetch_coding_sequences(release: str) -> Path:
    paths = _download_source_files(release, "cds", "mane")
    return cache_derived_file("cds.fasta", conversions.select_mane_sequences, *paths)


def _fetch_series_matrix(name: str) -> Path:
    try:
        return _download_source_files(name, "series")[0]
    except download.RemoteNotFoundError:
        listing = download.read_page(_format_urls("series", name)[0].rpartition(name)[0])
        listed_names = re.findall(r"(GSE\d+(?:-GPL\d+)?)_series_matrix", listing)
        if choices := format_preview(sorted(set(listed_names) - {name}), 20):
            raise InputError(f"GEO has no matrix {name}. Name one of {choices}.") from None
        raise


def _fetch_series_values(data: dict[str, Any], name: str, matrix: Path) -> Path:
    """Return ``matrix``, or NCBI's counts if it has no values, and fill in unset companions."""
    sheet = matrix
    try:
        values = (
            matrix
            if inspect_table(matrix).first_rows
            else _download_source_files(name, "counts")[0]
        )
    except DownloadError as error:
        raise DownloadError(
            f"The series matrix of {name} has no values, and NCBI has counts only for human "
            f"RNA-seq. Without them, give the submitter's counts as a file, and `samples={name}`. "
            f"{error}"
        ) from None
    if name == "GSE102238":
        sheet = cache_derived_file(f"{name}.samples.tsv", conversions.build_pni_sample_sheet, sheet)
    if data.get("samples", "") is None and sheet != values:
        data["samples"] = str(sheet)
    if data.get("platform", "") is None:
        try:
            data["platform"] = _fetch_symbol_table(matrix, values)
        except InputError as error:
            warnings.warn(
                f"GEO gave no gene symbols, so features keep their ids. {error}", stacklevel=2
            )
    return values


def _fetch_symbol_table(matrix: Path, values: Path) -> str | None:
    accession = str(read_samples(matrix).get("platform_id", pd.Series([""])).iloc[0])
    if values == matrix and not re.fullmatch(_CATALOG["accessions"]["platform"], accession):
        return None
    (table,) = _download_source_files(
        accession, "platform" if values == matrix else "count_symbols"
    )
    read_gene_symbols(table, pd.Index([row[0] for row in inspect_table(values).first_rows]))
    return str(table)


def get_cohort_files(entry: CohortEntry) -> dict[str, Path]:
    """The paths in a row of a table of cohorts, by column."""
    return {FILE_COLUMNS[key]: path.absolute() for key, path in entry.get_files().items()}


def _resolve_cohort_table(table: str, failures: list[str]) -> str:
    """Return the path of ``table``, or of a copy with files in place of its accessions."""
    rows, has_downloads = [], False
    for entry in read_cohort_table(table):
        row = {key: cell for key, cell in asdict(entry).items() if key != "directory"}
        settings = {key: row[column] for key, column in FILE_COLUMNS.items()}
        for key, path in entry.get_files().items():
            if is_file(path) or not _parse_source(key, settings[key]):
                settings[key] = str(path.absolute())
        files = _resolve_settings(settings, failures)
        has_downloads |= files != settings
        rows.append(row | {column: files[key] for key, column in FILE_COLUMNS.items()})
    if failures or not has_downloads:
        return table
    text = pd.DataFrame(rows).to_csv(sep="\t", index=False)
    name = f"{sha256(text.encode()).hexdigest()[:12]}/{Path(table).stem.split('.')[0]}.tsv"
    return str(cache_derived_file(name, lambda: text))
