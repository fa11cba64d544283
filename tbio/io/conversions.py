"""Conversion of the files of public sources to the text of a supported format."""

import re
import warnings
import zlib
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import pandas as pd

from tbio.data.gene_names import normalize_gene_names
from tbio.errors import InputError, format_preview
from tbio.io.delimited import read_text_table
from tbio.io.fasta import extract_header_values, iter_fasta_records, read_records, read_sequences
from tbio.io.gene_lists import read_gene_list
from tbio.io.samples import read_samples
from tbio.io.streams import InputFile

_PNI_TITLE = (
    r"(?P<patient>(?P<absent>Absence_of_)?Perineural_Invasion_\d+)_(?P<tissue>tumor|normal)"
)
_NEGATIVES_PER_POSITIVE = 3


def convert_kegg_to_gmt(*files: Path) -> str:
    """Join KEGG's pathways, links and genes to gene sets of symbols."""
    pathways, links, genes = (
        [(row[0].removeprefix("path:"), row[-1]) for row in InputFile(file).iter_rows() if row[1:]]
        for file in files
    )
    # A gene without a symbol has only a description.
    symbols = {gene: re.split("[,;]", text)[0] for gene, text in genes if ";" in text}
    members = defaultdict(list)
    for pathway, gene in links:
        members[pathway].append(symbols.get(gene, gene.removeprefix("hsa:")))
    rows = [[key, name.split(" - Homo sapiens")[0], *members[key]] for key, name in pathways]
    return "".join("\t".join(row) + "\n" for row in rows)


def extract_intogen_drivers(archive: Path) -> str:
    """The drivers, with a row for each gene and cohort."""
    with suppress(BadZipFile, zlib.error), ZipFile(archive) as zipped:
        for member in zipped.namelist():
            if Path(member).name == "Compendium_Cancer_Genes.tsv":
                return zipped.read(member).decode(errors="replace")
    raise InputError(f"{archive} holds no compendium of drivers. Delete it to fetch it anew.")


def select_mane_sequences(fasta: Path, summary: Path) -> str:
    """Each gene's MANE Select coding sequence, headed by its symbol, Entrez and transcript ids."""
    table = read_text_table(summary)
    if not {"NCBI_GeneID", "symbol", "Ensembl_nuc", "MANE_status"} <= set(table.columns):
        raise InputError(f"{summary} is not MANE's summary. Delete it to fetch it anew.")
    table = table[table["MANE_status"] == "MANE Select"].dropna(subset="symbol")
    records = iter_fasta_records(InputFile(fasta).iter_lines())
    bases = {header.split(".")[0]: text for header, text in records}
    transcripts = table["Ensembl_nuc"].str.partition(".")[0]
    headers = table["symbol"] + " entrez=" + table["NCBI_GeneID"].str.removeprefix("GeneID:")
    sequences = transcripts.map(bases).set_axis(headers + " transcript=" + transcripts)
    return _format_fasta(sequences.dropna().sort_index())


def select_gene_sequences(genes: Path, cds: Path) -> str:
    """The coding sequences of a list's genes, under their current symbols."""
    listed, records = read_gene_list(genes), read_records(cds)
    symbols = pd.Series(index=listed.index, dtype="str")
    # Symbols change, so TSGene's Entrez id comes first, and IntOGen's transcript last.
    for listed_ids, record_ids in (
        (listed.get("GeneID", ()), extract_header_values(records["header"], "entrez")),
        (listed.index, records.index),
        (listed.get("TRANSCRIPT", ()), extract_header_values(records["header"], "transcript")),
    ):
        if keys := normalize_gene_names(listed_ids):
            symbol_by_key = dict(zip(normalize_gene_names(record_ids), records.index, strict=True))
            symbols = symbols.where(symbols.notna(), list(map(symbol_by_key.get, keys)))
    if missing := format_preview(listed.index.difference(symbols.dropna().index, sort=False)):
        warnings.warn(f"{genes.name}: no coding sequence for {missing}.", stacklevel=2)
    return _format_fasta(records["sequence"][records.index.isin(symbols)])


def select_negative_sequences(positives: Path, cds: Path, *, sample: bool) -> str:
    """The genes that are not among ``positives`` by name or by sequence, or a sample of them."""
    known, genes = read_sequences(positives), read_sequences(cds)
    keys = pd.Index(normalize_gene_names(genes.index))
    others = genes[~(keys.isin(normalize_gene_names(known.index)) | genes.isin(known))]
    count = min(len(others), _NEGATIVES_PER_POSITIVE * len(known))
    return _format_fasta(others.sample(count, random_state=0).sort_index() if sample else others)


def _format_fasta(sequences: "pd.Series[str]") -> str:
    return "".join(f">{name}\n{bases}\n" for name, bases in sequences.items())


def build_pni_sample_sheet(matrix: Path) -> str:
    """A sheet for GSE102238, which has invasion, patient and tissue only in its titles."""
    samples = read_samples(matrix)
    sheet = samples["title"].str.extract(_PNI_TITLE)
    sheet["pni"] = sheet.pop("absent").isna().map({True: "yes", False: "no"})
    for name, prefix in (("os_days", "survival time"), ("os_event", "survival status")):
        for heading in samples.columns[samples.columns.str.startswith(prefix)]:
            sheet[name] = samples[heading]
    return sheet.dropna(subset="patient").to_csv(sep="\t", float_format="%g")
