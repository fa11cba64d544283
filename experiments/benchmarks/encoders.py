"""Each encoder, beside NumPy or SciPy."""

from functools import cache, partial
from math import ceil, sqrt

import numpy as np
from Bio.Seq import translate
from scipy import sparse
from scipy.stats import hypergeom

import tbio
from experiments.benchmarks import inputs
from experiments.benchmarks.inputs import (
    GENOMES,
    SEQUENCES,
    CohortInput,
    GenomeInput,
    SequenceInput,
)
from experiments.benchmarks.row import Case, Row, Timing
from experiments.benchmarks.timing import (
    compute_max_difference,
    time_cpu,
    time_repeatedly,
    time_sampled_parts,
)
from tbio.data.expression import to_log_scale
from tbio.kernels.sequence.moments import ORDERS

_ROW_ORDERS, _COLUMN_ORDERS = np.array(ORDERS).T
_BASE_CODES = bytes(b"ACGT".find(letter) + 1 for letter in range(256))
_CODONS = "".join(a + b + c for a in "ACGT" for b in "ACGT" for c in "ACGT")
_AMINO_ACID_MATRIX = np.array(
    [[actual == acid for acid in "ACDEFGHIKLMNPQRSTVWY"] for actual in translate(_CODONS)]
)
_SAMPLING_STRIDE = 50  # The peers of long jobs check one gene or sequence in so many.


def prepare_enrichment(genome: GenomeInput) -> Case:
    network, sets, _ = genome.load_inputs()
    encoder, n_genes = tbio.NeighborEnrichment(network, sets, "cpu").fit(), len(network.genes)
    sampled_genes = np.argsort(network.degree)[_SAMPLING_STRIDE // 2 :: _SAMPLING_STRIDE]

    def time_scipy(actual: np.ndarray) -> Timing:
        """Only the tails of the overlaps that are not 0 are timed."""
        ones = np.ones(network.edges.shape[1])
        edges = sparse.csr_array((ones, tuple(network.edges)), shape=(n_genes, n_genes))[
            sampled_genes
        ]
        overlaps = (edges @ encoder.members_).tocoo()
        sizes, degrees = encoder.members_.sum(0)[overlaps.col], edges.sum(1)[overlaps.row]
        scores, parts = actual[overlaps.coords], range(ceil(overlaps.nnz / 500))

        def time_tails(part: int, _: int) -> tuple[float, float]:
            indices = slice(part, None, len(parts))
            seconds, p = time_cpu(
                hypergeom.sf, overlaps.data[indices] - 1, n_genes, sizes[indices], degrees[indices]
            )
            expected = -np.log10(p[p > 1e-300])
            return seconds, np.max(
                abs(scores[indices][p > 1e-300] - expected) / expected.clip(min=1)
            )

        seconds, errors = time_sampled_parts(time_tails, parts)
        return Timing(seconds * n_genes / len(sampled_genes), np.max(list(errors.values())), True)

    return Case(
        partial(encoder.transform, network.genes), {"SciPy": time_scipy}, lambda x: x[sampled_genes]
    )


@cache
def _compute_bases(side: int) -> tuple[np.ndarray, np.ndarray]:
    powers = np.arange(1.0, side + 1) ** np.arange(4)[:, None]
    hahn = np.linalg.qr(np.vander(np.linspace(1, -1, side), 4, increasing=True))[0].T
    return powers, hahn * np.sign(hahn[:, :1])


def _compute_matrix_moments(matrix: np.ndarray) -> list[np.ndarray]:
    powers, hahn = _compute_bases(len(matrix))
    raw = powers @ matrix @ powers.T
    centroid = raw[[1, 0], [0, 1]] / raw[0, 0] if raw[0, 0] else [(len(matrix) + 1) / 2] * 2
    rows, columns = (
        np.vander(powers[1] - coordinate, 4, increasing=True) for coordinate in centroid
    )
    tables = raw, rows.T @ matrix @ columns, hahn @ matrix @ hahn.T
    return [table[_ROW_ORDERS, _COLUMN_ORDERS] for table in tables]


def compute_numpy_moments(sequence: str) -> np.ndarray:
    side = ceil(sqrt(len(sequence)))
    symbols = np.frombuffer(sequence.encode().ljust(side**2).translate(_BASE_CODES), np.uint8)
    features, sums = _compute_matrix_moments(symbols.reshape(side, side).astype(float)), []
    forward = [np.flatnonzero(symbols == base) + 1 for base in (1, 2, 3, 4)]
    counts = np.array([len(positions) for positions in forward])
    for base_positions in (forward, [len(sequence) + 1 - positions[::-1] for positions in forward]):
        sums.append(np.array([positions.sum() for positions in base_positions]))
        first = np.array([positions[0] if len(positions) else 0 for positions in base_positions])
        features += _compute_matrix_moments(
            (sums[-1] - np.outer(first, counts)) * (first > 0)[:, None]
        )
    return np.concatenate([*features, counts, *sums])


def compute_numpy_composition(sequence: str) -> np.ndarray:
    """Takes the sequence for one reading frame without ambiguity codes, as the simulated are."""
    bases = np.frombuffer(sequence.encode().translate(_BASE_CODES), np.uint8) - 1
    pairs = 4 * bases[:-1] + bases[1:]
    triples = 4 * pairs[:-1] + bases[2:]
    words = (bases, 4), (pairs, 16), (triples, 64), (triples[::3], 64)
    frequencies = [
        np.bincount(codes, minlength=alphabet_size) / len(codes) for codes, alphabet_size in words
    ]
    roots = np.sqrt(np.concatenate([*frequencies, frequencies[-1] @ _AMINO_ACID_MATRIX]))
    return np.concatenate([np.log([len(sequence)] * 2), roots])


def prepare_encoding(encoder, encode_one, sequences: SequenceInput) -> Case:
    texts = sequences.read_texts()

    def time_numpy(actual: np.ndarray) -> Timing:
        def time_block(block_index: int, _: int) -> tuple[float, np.ndarray]:
            part = texts[block_index * _SAMPLING_STRIDE : (block_index + 1) * _SAMPLING_STRIDE]
            seconds, rows = time_cpu(lambda: np.array([encode_one(text) for text in part]))
            return seconds, rows[0]

        seconds, results = time_sampled_parts(time_block, range(len(actual)))
        errors = (actual[list(results)] - np.vstack(list(results.values()))) / abs(actual).max(
            0
        ).clip(min=1)
        return Timing(seconds, abs(errors).max(), len(results) < len(actual))

    peers = {"NumPy loop": time_numpy} if encode_one else {}
    return Case(partial(encoder.transform, texts), peers, lambda rows: rows[::_SAMPLING_STRIDE])


def prepare_log_counts(cohort: CohortInput) -> Case:
    counts = np.exp2(cohort.load_arrays()[0]).round()

    def time_numpy(actual: np.ndarray) -> Timing:
        seconds, logs = time_repeatedly(
            lambda: np.log2(counts * (1e6 / counts.sum(1, keepdims=True)) + 1)
        )
        return Timing(seconds, compute_max_difference(actual, logs[0]))

    return Case(
        partial(to_log_scale, counts, "counts"), {"NumPy": time_numpy}, lambda logs: logs[0]
    )


prepare_moments = partial(
    prepare_encoding, tbio.SequenceMoments(device="cpu"), compute_numpy_moments
)
prepare_composition = partial(
    prepare_encoding, tbio.SequenceComposition(device="cpu"), compute_numpy_composition
)
prepare_peptides = partial(
    prepare_encoding, tbio.SequenceComposition(peptides=True, device="cpu"), None
)
ROWS = [
    *(Row("enrichment", prepare_enrichment, genome, {"SciPy": 200}) for genome in GENOMES),
    *(Row("moments", prepare_moments, sequences, {"NumPy loop": 5}) for sequences in SEQUENCES),
    *(Row("k-mers and codons", prepare_composition, sequences) for sequences in SEQUENCES),
    *(Row("with peptides", prepare_peptides, sequences) for sequences in SEQUENCES[:2]),
    *(
        Row("log counts", prepare_log_counts, one)
        for one in (inputs.SMALL, inputs.PAPER, inputs.TALL)
    ),
]
