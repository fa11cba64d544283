"""Seeded inputs of each size. Files are written on first use, and kept for later runs."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from xopen import xopen

import tbio
from experiments.benchmarks.row import OUTPUT_DIRECTORY
from experiments.genome import get_public_files
from tbio.io.cohort import CohortInputs
from tbio.studies.cohort_simulation import simulate_cohorts

SEED = 7919
_PLANTED_COUNT = 20
_GENES_PER_MODULE = 100


def get_cached_directory(name: str, write_files: Callable[[Path], object]) -> Path:
    """Return the directory cached as ``name``, which ``write_files`` fills on first use."""
    directory = (OUTPUT_DIRECTORY / "inputs" / "_".join(name.replace(",", "").split())).resolve()
    if not directory.exists():
        directory.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
            write_files(Path(temporary_directory))
            with suppress(OSError):  # Another process was quicker.
                Path(temporary_directory).rename(directory)
    return directory


def write_text(
    table: pd.DataFrame, path: Path, preamble: str = "", footer: str = "", sep="\t"
) -> None:
    """As ``to_csv`` without the index, in a tenth of its time."""
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=sep, quoting_style="none")
    with xopen(path, "wb") as file:
        file.write(f"{preamble}{sep.join(table.columns)}\n".encode())
        pyarrow.csv.write_csv(pa.Table.from_pandas(table, preserve_index=False), file, options)
        file.write(footer.encode())


@dataclass(frozen=True)
class CohortInput:
    """Noise, in which trees grow deepest, and twenty genes of modest effect in each later class."""

    size: str
    samples: int
    features: int
    classes: int = 2

    def __str__(self) -> str:
        suffix = f", {self.classes} classes" * (self.classes > 2)
        return f"{self.samples:,} x {self.features:,}{suffix}"

    def load_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        quantiles = (np.arange(self.samples) / self.samples) ** 0.85
        y = np.random.default_rng(SEED).permutation((quantiles * self.classes).astype(int))

        def write_files(directory: Path) -> None:
            rng = np.random.default_rng([SEED, self.samples])
            x = rng.normal(8, 1, (self.samples, self.features))
            planted = rng.choice(self.features, (self.classes - 1, _PLANTED_COUNT), replace=False)
            for label, genes in enumerate(planted, 1):
                x[np.ix_(y == label, genes)] += (50 * self.classes / 2 / self.samples) ** 0.25
            np.save(directory / "x.npy", x.round(4))

        return np.load(get_cached_directory(f"values {self}", write_files) / "x.npy"), y

    def load_frames(self) -> tuple[pd.DataFrame, pd.Series]:
        x, y = self.load_arrays()
        table = pd.DataFrame(x, copy=False).add_prefix("G").add_prefix("GSM", axis=0)
        return table, pd.Series(y, table.index, name="label").map("class{}".format)

    def get_files(self) -> dict[str, object]:
        def write_files(directory: Path) -> None:
            x, y = self.load_frames()
            write_text(x.T.reset_index(names="gene"), directory / "matrix.tsv")
            y.to_csv(directory / "samples.csv", index_label="id")

        directory = get_cached_directory(f"cohort {self}", write_files)
        return {
            "expression": directory / "matrix.tsv",
            "samples": directory / "samples.csv",
            "label": "label",
        }


@dataclass(frozen=True)
class GenomeInput:
    """Modules of genes that share edges and terms, with degrees and term sizes of wide spread."""

    size: str
    genes: int
    edges: int
    terms: int
    public: bool = False

    def __str__(self) -> str:
        name = "TSGene 2: " * self.public
        return f"{name}{self.genes:,} genes, {self.edges:,} edges, {self.terms:,} terms"

    def get_files(self) -> dict[str, object]:
        if self.public:
            return get_public_files()
        directory = get_cached_directory(f"genome {self}", self._write_files)
        names = {"network": "links.txt.gz", "gene_sets": "sets.gmt", "positives": "known.txt"}
        return {key: directory / name for key, name in names.items()}

    def load_network(self):
        files = self.get_files()
        return tbio.read_network(files["network"], files.get("names"))

    def load_inputs(self) -> tuple:
        files = self.get_files()
        sets = tbio.read_gene_sets(files["gene_sets"], files.get("ontology"))
        return self.load_network(), sets, tbio.read_gene_list(files["positives"]).index

    def _write_files(self, directory: Path) -> None:
        rng, n_modules = np.random.default_rng(SEED), self.genes // _GENES_PER_MODULE
        names = pd.Index([f"G{index}" for index in range(self.genes)])
        # A dense network allows less variance in degree.
        propensity = rng.lognormal(0, 1.3 if self.edges < 50 * self.genes else 0.9, self.genes)

        def draw_genes(anchors: np.ndarray, within_module_fraction: float) -> np.ndarray:
            module_genes = anchors % n_modules + n_modules * rng.integers(
                _GENES_PER_MODULE, size=len(anchors)
            )
            background_genes = rng.choice(self.genes, len(anchors), p=propensity / propensity.sum())
            return np.where(
                rng.random(len(anchors)) < within_module_fraction, module_genes, background_genes
            )

        first = np.r_[np.arange(self.genes), draw_genes(np.zeros(2 * self.edges, int), 0)]
        low, high = np.sort([first, draw_genes(first, 0.3)], axis=0)
        ends = np.divmod(pd.unique((low * self.genes + high)[low < high])[: self.edges], self.genes)
        links = {"protein1": names[np.r_[ends]], "protein2": names[np.r_[ends[::-1]]]}
        scores = np.tile(rng.integers(400, 1000, len(ends[0])), 2)
        links = pd.DataFrame(links | {"combined_score": scores})
        write_text(links, directory / "links.txt.gz", sep=" ")

        sizes = rng.lognormal(2, 2.1, self.terms).clip(1, self.genes / 2).astype(int)
        members = np.split(
            draw_genes(np.arange(self.terms).repeat(sizes), 0.5), sizes.cumsum()[:-1]
        )
        lines = [
            "\t".join([f"T{index}", "", *names[np.unique(m)]]) for index, m in enumerate(members)
        ]
        (directory / "sets.gmt").write_text("\n".join(lines))
        known = draw_genes(rng.integers(n_modules // 10 + 1, size=self.genes // 16), 0.4)
        (directory / "known.txt").write_text("\n".join(names[np.unique(known)]))


@dataclass(frozen=True)
class SequenceInput:
    """Random reading frames, as long as human ones: median 1,250 bases, and a long tail."""

    size: str
    count: int

    def __str__(self) -> str:
        return f"{self.count:,} sequences"

    def get_files(self) -> dict[str, Path]:
        directory = get_cached_directory(str(self), self._write_files)
        return {key: directory / f"{key}.fasta" for key in ("positives", "negatives")}

    def get_fasta_path(self) -> Path:
        return self.get_files()["positives"].with_name("all.fasta")

    def read_texts(self) -> list[str]:
        records = self.get_fasta_path().read_text().split(">")[1:]
        return [record.partition("\n")[2].replace("\n", "") for record in records]

    def _write_files(self, directory: Path) -> None:
        rng, drivers = np.random.default_rng(SEED), max(round(self.count * 277 / 4030), 30)
        codons = np.array([a + b + c for a in "ACGT" for b in "ACGT" for c in "ACGT"], "S3")
        sense = codons[~np.isin(codons, [b"TAA", b"TAG", b"TGA"])]
        lengths = rng.lognormal(np.log(np.where(np.arange(self.count) < drivers, 690, 400)), 0.74)
        records = []
        for number, length in enumerate(lengths.astype(int) + 20):
            bases = b"ATG" + rng.choice(sense, length).tobytes()
            lines = (bases[start : start + 70] for start in range(0, len(bases), 70))
            records.append(b"\n".join([b">g%d" % number, *lines, b""]))
        parts = {"positives": records[:drivers], "negatives": records[drivers:], "all": records}
        for name, part in parts.items():
            (directory / f"{name}.fasta").write_bytes(b"".join(part))


@dataclass(frozen=True)
class CohortCollectionInput:
    size: str
    count: int
    types: int
    samples: int
    genes: int

    def __str__(self) -> str:
        return f"{self.count} cohorts of {self.samples} x {self.genes:,}"

    def get_files(self) -> dict[str, Path]:
        def write_files(directory: Path) -> None:
            table = write_cohorts(directory, self.count, self.types, self.samples, self.genes, SEED)
            table.to_csv(directory / "cohorts.csv", index=False)

        directory = get_cached_directory(str(self), write_files)
        return {key: directory / f"{key}.csv" for key in ("cohorts", "network")}


def write_cohorts(directory: Path, *settings: int) -> pd.DataFrame:
    """Write ``simulate_cohorts(*settings)`` and ``network.csv``; return the table of cohorts."""
    simulation = simulate_cohorts(*settings)
    simulation.edges.to_csv(directory / "network.csv", index=False)
    return pd.DataFrame([_write_cohort(cohort, directory) for cohort in simulation.cohorts])


def _write_cohort(cohort: CohortInputs, directory: Path) -> dict[str, str | None]:
    matrix = cohort.values.round(2).add_prefix("s", axis=0).T.reset_index(names="gene")
    write_text(matrix, directory / f"{cohort.name}.csv", sep=",")
    sheet = pd.DataFrame({"phenotype": cohort.phenotype, "event": cohort.events})
    sheet.add_prefix("s", axis=0).to_csv(directory / f"{cohort.name}.samples.csv", index_label="id")
    return {
        "name": cohort.name,
        "file": f"{cohort.name}.csv",
        "samples_file": f"{cohort.name}.samples.csv",
        "cancer_type": cohort.cancer_type,
        "phenotype_column": "phenotype",
        "event_column": None if cohort.events is None else "event",
    }


@dataclass(frozen=True)
class PartitionInput:
    """A partition of the prioritisation: the terms whose enrichment differs most between classes.

    Columns are in the order of their mRMR ranking.
    """

    genome: GenomeInput
    known: int
    others: int
    features: int

    @property
    def size(self) -> str:
        return self.genome.size

    def __str__(self) -> str:
        name = "TSGene 2: " * self.genome.public
        return f"{name}{self.known + self.others:,} genes x {self.features:,} terms"

    def load_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        y = (np.arange(self.known + self.others) < self.known).astype(int)

        def write_files(directory: Path) -> None:
            network, sets, positives = self.genome.load_inputs()
            rng, known = np.random.default_rng(SEED), network.genes.isin(positives)
            genes = np.r_[
                rng.choice(network.genes[known], self.known, replace=False),
                rng.choice(network.genes[~known], self.others, replace=False),
            ]
            x = tbio.NeighborEnrichment(network, sets, "cpu").fit().transform(genes)
            x = x[:, np.argsort((y.mean() - y).astype(x.dtype) @ x)[: self.features]].astype(float)
            order = tbio.MRMR(device="cpu").fit(x, y).order_
            np.save(directory / "x.npy", x.take(order, axis=1))

        return np.load(
            get_cached_directory(f"partition {self}".replace(":", ""), write_files) / "x.npy"
        ), y


SMALL, PAPER = CohortInput("small", 30, 2000), CohortInput("paper", 50, 50_984)
TALL, WIDE = CohortInput("large", 2096, 20_000), CohortInput("large", 200, 450_000)
FIVE_CLASSES = CohortInput("large", 500, 20_000, 5)
COHORTS = (SMALL, PAPER, TALL, WIDE, FIVE_CLASSES)

SIMULATED_GENOME = GenomeInput("paper", 17_000, 410_000, 22_400)
PUBLIC_GENOME = GenomeInput("paper", 16_973, 410_824, 22_402, public=True)
GENOMES = (
    GenomeInput("small", 1000, 8000, 400),
    PUBLIC_GENOME if "TBIO_DATA" in os.environ else SIMULATED_GENOME,
    GenomeInput("large", 19_500, 6_000_000, 22_400),
)
PARTITIONS = PartitionInput(GENOMES[0], 50, 250, 100), PartitionInput(GENOMES[1], 615, 3075, 4923)
SEQUENCES = (
    SequenceInput("small", 200),
    SequenceInput("paper", 4030),
    SequenceInput("large", 100_000),
)
COLLECTIONS = (
    CohortCollectionInput("small", 4, 2, 50, 1000),
    CohortCollectionInput("paper", 26, 13, 124, 22_000),
    CohortCollectionInput("large", 105, 13, 124, 22_000),
)
