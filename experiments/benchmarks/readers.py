"""Each reader, beside the plain call of a library that checks nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from Bio.SeqIO.FastaIO import SimpleFastaParser

import tbio
from experiments.benchmarks import inputs
from experiments.benchmarks.inputs import (
    SEED,
    CohortInput,
    GenomeInput,
    SequenceInput,
    get_cached_directory,
    write_text,
)
from experiments.benchmarks.row import Case, Row, Timing
from experiments.benchmarks.timing import time_repeatedly


def prepare_reader(
    read: Callable, checksum: Callable, peers: dict[str, Callable], peer_checksum=None
) -> Case:
    """Build a case that compares readers by a ``checksum`` of their results."""

    def time_peer(peer: Callable, actual: float) -> Timing:
        seconds, result = time_repeatedly(peer)
        return Timing(seconds, abs((peer_checksum or checksum)(result) / actual - 1))

    return Case(read, {name: partial(time_peer, peer) for name, peer in peers.items()}, checksum)


def make_pandas_peers(
    path: Path, postprocess: Callable = lambda table: table, **settings
) -> dict[str, Callable]:
    def read(engine: str):
        return postprocess(pd.read_csv(path, engine=engine, **settings))

    return {"pandas": partial(read, "c"), "pandas with Arrow": partial(read, "pyarrow")}


def sum_numeric_cells(table: pd.DataFrame) -> float:
    return np.nansum(table.select_dtypes("number").to_numpy())


def write_gct(x: pd.DataFrame, path: Path) -> None:
    table = x.T.reset_index(names="Name")
    table.insert(1, "Description", "na")
    write_text(table, path, f"#1.2\n{x.shape[1]}\t{len(x)}\n")


def write_series(x: pd.DataFrame, path: Path) -> None:
    preamble = "\t".join(["!Sample_geo_accession", *x.index]) + "\n!series_matrix_table_begin\n"
    write_text(x.T.reset_index(names="ID_REF"), path, preamble, "!series_matrix_table_end\n")


def write_family(x: pd.DataFrame, path: Path) -> None:
    with path.open("w") as file:
        for sample, values in x.iterrows():
            file.write(f"^SAMPLE = {sample}\n!Sample_platform_id = GPL1\n!sample_table_begin\n")
            values.rename("VALUE").to_csv(file, sep="\t", index_label="ID_REF")
            file.write("!sample_table_end\n")


def write_h5ad(x: pd.DataFrame, path: Path) -> None:
    import anndata

    anndata.AnnData(x).write_h5ad(path)


def make_anndata_peers(path: Path) -> dict[str, Callable]:
    import anndata  # here, so that neither reader is timed with the import

    return {"anndata": lambda: anndata.read_h5ad(path).to_df()}


def write_transposed(x: pd.DataFrame, path: Path) -> None:
    with path.open("w") as file:
        file.write("\t".join(["sample", *x.columns]) + "\n")
        for sample, values in zip(x.index, x.to_numpy(), strict=True):
            file.write("\t".join([sample, *map(str, values.tolist())]) + "\n")


def write_table(x: pd.DataFrame, path: Path) -> None:
    write_text(x.T.reset_index(names="gene"), path)


_make_tsv_peers = partial(make_pandas_peers, sep="\t", index_col=0)
# For each format: the file's name, its writer, and its peers.
FORMATS = {
    "text": (None, None, _make_tsv_peers),
    "samples in rows": ("x.tsv", write_transposed, _make_tsv_peers),
    "gzip": ("x.tsv.gz", write_table, _make_tsv_peers),
    "Parquet": (
        "x.parquet",
        lambda x, path: x.T.to_parquet(path),
        lambda path: {"pandas": partial(pd.read_parquet, path)},
    ),
    "AnnData": ("x.h5ad", write_h5ad, make_anndata_peers),
    "Excel": (
        "x.xlsx",
        lambda x, path: x.T.to_excel(path),
        lambda path: {"pandas": partial(pd.read_excel, path, index_col=0, engine="calamine")},
    ),
    "GCT": ("x.gct", write_gct, partial(_make_tsv_peers, header=2)),
    "GEO series": (
        "x.txt",
        write_series,
        lambda path: {"pandas": _make_tsv_peers(path, comment="!")["pandas"]},
    ),
    "GEO family": ("x.soft", write_family, lambda path: {}),
}


def prepare_matrix(file_format: str, cohort: CohortInput) -> Case:
    name, write_input, peers = FORMATS[file_format]
    if write_input:
        path = (
            get_cached_directory(
                f"{file_format} {cohort}",
                lambda directory: write_input(cohort.load_frames()[0], directory / name),
            )
            / name
        )
    else:
        path = cohort.get_files()["expression"]
    return prepare_reader(partial(tbio.read_expression, path), sum_numeric_cells, peers(path))


@dataclass(frozen=True)
class SheetInput:
    size: str
    rows: int

    def __str__(self) -> str:
        return f"{self.rows:,} rows, 41 columns"

    def get_path(self) -> Path:
        def write_input(directory: Path) -> None:
            rng = np.random.default_rng(SEED)
            numbers = pd.DataFrame(rng.normal(60, 9, (self.rows, 20)).round(1)).add_prefix("value")
            words = pd.DataFrame(rng.choice(["low", "high", ""], (self.rows, 20))).add_prefix("is")
            table = numbers.join(words).add_prefix("G", axis=0)
            table.to_csv(directory / "sheet.tsv", sep="\t", index_label="symbol")

        return get_cached_directory(f"sheet {self}", write_input) / "sheet.tsv"


def prepare_sheet(read: Callable, data: SheetInput) -> Case:
    return prepare_reader(partial(read, data.get_path()), len, _make_tsv_peers(data.get_path()))


def prepare_network(genome: GenomeInput) -> Case:
    def factorize_genes(links: pd.DataFrame) -> np.ndarray:
        return pd.concat([links["protein1"], links["protein2"]]).factorize()[0]

    peers = make_pandas_peers(genome.get_files()["network"], factorize_genes, sep=" ")
    return prepare_reader(genome.load_network, lambda read: read.edges.size, peers, len)


def prepare_gene_sets(genome: GenomeInput) -> Case:
    path = genome.get_files()["gene_sets"]

    def parse_gmt() -> dict[str, set[str]]:
        lines = (line.split("\t") for line in path.read_text().splitlines())
        return {name: set(genes) for name, _, *genes in lines}

    return prepare_reader(partial(tbio.read_gene_sets, path), len, {"Python": parse_gmt})


def prepare_annotations(genome: GenomeInput) -> Case:
    """Twenty annotations a gene, to terms that have two parents each."""

    def write_input(directory: Path) -> None:
        rng, terms = np.random.default_rng(SEED), np.arange(2 * genome.terms)
        stanza = "[Term]\nid: GO:{0:07}\nname: term {0}\nnamespace: biological_process\n"
        with (directory / "go.obo").open("w") as file:
            for term, parents in zip(terms, terms[:, None] // [4, 5], strict=True):
                file.write(stanza.format(term))
                file.writelines(f"is_a: GO:{parent:07}\n" for parent in {*parents} - {term})
        line = "DB\tP{0}\tG{0}\t\tGO:{1:07}\tREF\tIDA\t\tP\t\t\tprotein\ttaxon:9606\t\tDB\t\t\n"
        pairs = enumerate(rng.choice(terms, 20 * genome.genes))
        lines = (line.format(index // 20, term) for index, term in pairs)
        (directory / "go.gaf").write_text("!gaf-version: 2.1\n" + "".join(lines))

    directory = get_cached_directory(f"annotations {genome}", write_input)
    return Case(partial(tbio.read_gene_sets, directory / "go.gaf", directory / "go.obo"))


def prepare_fasta(sequences: SequenceInput) -> Case:
    def read_with_biopython() -> list[str]:
        with sequences.get_fasta_path().open() as file:
            return [text for _, text in SimpleFastaParser(file)]

    read = partial(tbio.read_sequences, sequences.get_fasta_path())
    return prepare_reader(
        read, lambda texts: sum(map(len, texts)), {"Biopython": read_with_biopython}
    )


_LARGE = {
    "text": (inputs.TALL, inputs.WIDE),
    "samples in rows": (inputs.WIDE,),
    "Parquet": (inputs.TALL,),
}
_GENOMES = inputs.GENOMES[0], inputs.SIMULATED_GENOME, inputs.GENOMES[2]
_SHEETS = SheetInput("small", 50), SheetInput("paper", 2096), SheetInput("large", 20_000)
ROWS = [
    *(
        Row(f"matrix, {kind}", partial(prepare_matrix, kind), cohort)
        for kind in FORMATS
        for cohort in (inputs.SMALL, inputs.PAPER, *_LARGE.get(kind, ()))
    ),
    *(Row("sample sheet", partial(prepare_sheet, tbio.read_samples), data) for data in _SHEETS),
    *(Row("gene list", partial(prepare_sheet, tbio.read_gene_list), data) for data in _SHEETS[:2]),
    *(Row("network", prepare_network, genome) for genome in _GENOMES),
    *(Row("gene sets, GMT", prepare_gene_sets, genome) for genome in _GENOMES[:2]),
    *(Row("gene sets, GAF and OBO", prepare_annotations, genome) for genome in _GENOMES[:2]),
    *(Row("FASTA", prepare_fasta, sequences) for sequences in inputs.SEQUENCES),
]
