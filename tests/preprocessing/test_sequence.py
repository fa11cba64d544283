from collections import Counter
from dataclasses import replace
from fractions import Fraction
from itertools import product
from math import ceil, comb, factorial, prod, sqrt

import numpy as np
import pandas as pd
import pytest
import torch
from Bio.Seq import translate
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import tbio
from tbio.execution.runtime import Runtime
from tbio.kernels.sequence.moments import build_hahn_basis
from tbio.preprocessing.dna import extract_coding_regions
from tbio.studies.sequence_simulation import simulate_genes

PUBLISHED_ORDERS = ["00", "01", "10", "11", "20", "02", "21", "12", "03", "30"]


def generate_dna(length, seed=0):
    return (
        np.random.default_rng(seed).choice(np.array(list("ACGT"), "S1"), length).tobytes().decode()
    )


def compute_hahn_polynomial(n, side, alpha, beta):
    """The hypergeometric sum that defines Q_n, in exact fractions, weighted and normalised."""
    if n >= side:
        return np.zeros(side)

    def compute_rising_factorial(a, k):
        return prod(range(a, a + k))

    last, values = side - 1, []
    for x in range(side):
        terms = (
            Fraction(
                compute_rising_factorial(-n, k)
                * compute_rising_factorial(n + alpha + beta + 1, k)
                * compute_rising_factorial(-x, k),
                compute_rising_factorial(alpha + 1, k)
                * compute_rising_factorial(-last, k)
                * factorial(k),
            )
            for k in range(n + 1)
        )
        values.append(sum(terms) * sqrt(comb(alpha + x, x) * comb(beta + last - x, last - x)))
    return np.array(values) / np.linalg.norm(values)


def compute_reference_moments(matrix, alpha, beta):
    """Each moment, and its scale: the sum of its terms' sizes."""
    side, total = len(matrix), matrix.sum()
    e, f = np.mgrid[1 : side + 1, 1 : side + 1].astype(float)
    x, y = ((index * matrix).sum() / total if total else (side + 1) / 2 for index in (e, f))
    orders = [(int(a), int(b)) for a, b in PUBLISHED_ORDERS]
    polynomials = [compute_hahn_polynomial(n, side, alpha, beta) for n in range(4)]
    terms = [
        *(e**a * f**b * matrix for a, b in orders),
        *((e - x) ** a * (f - y) ** b * matrix for a, b in orders),
        *(np.outer(polynomials[a], polynomials[b]) * matrix for a, b in orders),
    ]
    return [(term.sum(), abs(term).sum()) for term in terms]


def compute_reference_features(sequence, size, alpha, beta):
    words = ["".join(word) for word in product("ACGT", repeat=size)]
    kmers = [sequence[index : index + size] for index in range(0, len(sequence) - size + 1, size)]
    symbols = [words.index(word) + 1 if word in words else 0 for word in kmers]
    side = max(ceil(sqrt(len(symbols))), 1)
    matrices, sums = [np.reshape(symbols + [0] * (side**2 - len(symbols)), (side, side))], []
    for read in (kmers, kmers[::-1]):
        indices = [
            [index for index, actual in enumerate(read, 1) if actual == word] for word in words
        ]
        prim = [[sum(index - p[0] for index in q) if p else 0 for q in indices] for p in indices]
        matrices.append(np.array(prim))
        sums += [sum(q) for q in indices]
    vectors = [(value, 0) for value in (*map(kmers.count, words), *sums)]
    moments = [pair for part in matrices for pair in compute_reference_moments(part, alpha, beta)]
    return np.array(moments + vectors).T


@settings(max_examples=25)
@given(
    st.text("ACGTN", min_size=1, max_size=150),
    st.integers(1, 3),
    st.sampled_from([(0, 0), (2, 5)]),
)
@example("NNNNN", 1, (0, 0))
@example("A", 3, (0, 0))
@example("AC", 1, (0, 0))  # PRIM sums to 0
@example("A" * 1500 + "CGT" + "A" * 1500, 1, (0, 0))  # first positions far from both ends
@example(generate_dna(3001), 1, (2, 5))
def test_moments_match_reference_equations(sequence, size, parameters):
    expected, scale = compute_reference_features(sequence, size, *parameters)
    encoder = tbio.SequenceMoments(size, alpha=parameters[0], beta=parameters[1])
    assert (abs(encoder.transform([sequence])[0] - expected) <= 1e-9 * scale + 1e-12).all()


@pytest.mark.parametrize(
    ("side", "alpha", "beta"), [(1, 0, 0), (7, -0.5, 3), (400, 0, 0), (300, 20, 2)]
)
def test_hahn_basis_is_orthonormal_and_reconstructs_the_matrix(side, alpha, beta):
    basis = build_hahn_basis(side, side, alpha, beta).numpy()
    np.testing.assert_allclose(basis @ basis.T, np.eye(side), atol=1e-12)
    square = np.random.default_rng(0).integers(0, 5, (side, side))
    np.testing.assert_allclose(basis.T @ (basis @ square @ basis.T) @ basis, square, atol=1e-10)


def test_high_degree_basis_matches_hahn_polynomials():
    basis = build_hahn_basis(60, 60, 3, 1)
    for degree in (30, 59):
        np.testing.assert_allclose(
            basis[degree], compute_hahn_polynomial(degree, 60, 3, 1), atol=1e-10
        )


@pytest.mark.parametrize(
    ("encoder", "width"),
    [
        (tbio.SequenceMoments(), 102),
        (tbio.SequenceMoments((1, 2, 3)), 522),
        (tbio.SequenceComposition(peptides=True), 2428),
    ],
)
def test_features_are_finite_named_and_batch_invariant(encoder, width):
    lengths = [2_000_000, 1, 2, 5, 100, 99, 100, 101, 5000, 17]
    sequences = [generate_dna(length, seed) for seed, length in enumerate(lengths)] + ["NNN"]
    batched = encoder.fit_transform(sequences)
    assert batched.shape == (11, width) == (11, len(set(encoder.get_feature_names_out())))
    assert np.isfinite(batched).all()
    separate = replace(Runtime.create("cpu", workers=2), chunk_bytes=1)
    actual = encoder.encode_sequences([sequence.encode() for sequence in sequences[1:]], separate)
    np.testing.assert_allclose(actual, batched[1:], rtol=1e-12, atol=1e-9)


def test_composition_features_match_their_names():
    gene = simulate_genes(1, 1)[0].item()
    gene = gene[:40] + "N" + gene[41:]
    kinds = ("AST", "C", "DE", "FWY", "G", "HKR", "ILMV", "NQ", "P")
    codons = [gene[index : index + 3] for index in range(0, len(gene), 3)]
    bases = [base.strip("N") for base in gene]
    acids = ["" if "N" in codon else translate(codon).strip("*") for codon in codons]
    kind = [acid and next(group for group in kinds if acid in group) for acid in acids]
    expected = {"log_length": np.log(len(gene)), "log_coding_length": np.log(len(gene))}
    for name, symbols, separator, spacings in [
        ("kmer", bases, "", [(0, 1)]),
        ("codon", ["" if "N" in codon else codon for codon in codons], "", [(0,)]),
        ("amino_acid", acids, "", [(0,)]),
        ("pair", acids, "-", [(0, 1)]),
        ("gapped_pair", acids, "-", [(0, 2), (0, 3), (0, 4)]),
        ("triad", kind, "-", [(0, 1, 2)]),
        ("gapped_triad", kind, "-", [(0, 1, 3), (0, 2, 3)]),
    ]:
        words = [
            [symbols[index + offset] for offset in offsets]
            for offsets in spacings
            for index in range(len(symbols) - offsets[-1])
        ]
        counts = Counter(separator.join(word) for word in words if all(word))
        expected |= {f"{name}_{word}": sqrt(n / counts.total()) for word, n in counts.items()}
    encoder = tbio.SequenceComposition(2, peptides=True).set_output(transform="pandas")
    actual = encoder.transform([gene]).iloc[0]
    assert actual[actual > 0].to_dict() == pytest.approx(expected)


@given(st.lists(st.sampled_from(["ATG", "TAA", "TGA", "C", "GC", "AAA"]), min_size=1, max_size=30))
def test_coding_region_is_the_full_sequence_or_longest_orf(pieces):
    text = "".join(pieces)

    def find_stop_end(start):
        ends = range(start + 3, len(text) + 1, 3)
        return next((end for end in ends if text[end - 3 : end] in ("TAA", "TAG", "TGA")), None)

    starts = [index for index in range(len(text)) if text.startswith("ATG", index)]
    frames = [
        text[index : find_stop_end(index) or len(text) - (len(text) - index) % 3]
        for index in starts
    ]
    whole = find_stop_end(0) in (None, len(text)) or not frames
    longest = [frame for frame in frames if len(frame) == max(map(len, frames))]
    assert extract_coding_regions([text.encode()], torch.device("cpu"))[0][0].decode() in (
        [text] if whole else longest
    )


def test_encoders_take_any_container_and_work_in_a_grid_search():
    expected = tbio.SequenceMoments().transform(["ACGTTN"])
    for container in ("acgu uR", {"a": "ACGTTN"}, np.array(["ACGTTN"]), pd.DataFrame(["ACGTTN"])):
        np.testing.assert_array_equal(tbio.SequenceMoments().transform(container), expected)
    pipeline = make_pipeline(tbio.SequenceComposition(), tbio.Logistic("auto"))
    search = GridSearchCV(pipeline, {"sequencecomposition__codons": [False, True]}, cv=3)
    assert search.fit(pd.concat(simulate_genes(60, 60)), np.arange(120) < 60).best_score_ > 0.7


@pytest.mark.parametrize(
    ("encoder", "sequences", "message"),
    [
        (tbio.SequenceMoments(), ["ACGT", "MEEPQSDPSV"], "'1' looks like a protein"),
        (tbio.SequenceMoments(), [""], "empty"),
        (tbio.SequenceMoments(), [None], "not text"),
        (tbio.SequenceMoments(), [], "one or more"),
        (tbio.SequenceMoments(alpha=-1), ["ACGT"], "alpha=-1"),
        (tbio.SequenceComposition(9), ["ACGT"], "kmer_sizes=9"),
    ],
)
def test_invalid_input_raises_input_error(encoder, sequences, message):
    with pytest.raises(tbio.InputError, match=message):
        encoder.transform(sequences)
