from dataclasses import replace

import numpy as np
import torch
from Bio.Data.CodonTable import standard_dna_table
from Bio.Seq import reverse_complement, translate
from hypothesis import given, settings
from hypothesis import strategies as st

import tbio
from tbio.evaluation.similarity import cluster_sequences, find_similar_pairs, select_representatives
from tbio.execution.runtime import Runtime
from tbio.preprocessing.dna import extract_coding_regions


def generate_dna(rng, length):
    return "".join(rng.choice(list("ACGT"), length))


def mutate_sequence(rng, text, fraction):
    changes = zip(text, generate_dna(rng, len(text)), rng.random(len(text)) < fraction, strict=True)
    return "".join(new if change else old for old, new, change in changes)


def link_sequences(sequences, identity=0.75):
    runtime = replace(Runtime.create("cpu"), chunk_bytes=2000)  # several ranges of k-mers
    return find_similar_pairs([text.encode() for text in sequences], identity, runtime)


def test_copies_paralogs_fragments_and_reverse_complements_cluster_together():
    rng = np.random.default_rng(0)
    gene, repeat = generate_dna(rng, 3000), "CAG" * 40
    homologs = [
        gene,
        gene,
        mutate_sequence(rng, gene, 0.2),
        gene[700:900],
        reverse_complement(gene),
    ]
    unrelated = [
        generate_dna(rng, 300) + repeat,
        repeat + generate_dna(rng, 300),
        "N" * 99,
        "N" * 98,
        "ACGT",
    ]
    actual = cluster_sequences(link_sequences([*homologs, *unrelated, "ACGT"]))
    assert actual.tolist() == [0, 0, 0, 0, 0, 1, 2, 3, 4, 5, 5]
    assert cluster_sequences(link_sequences(homologs, 0.95)).tolist() == [0, 0, 1, 0, 0]
    assert cluster_sequences(link_sequences(["A", "C"])).tolist() == [0, 1]


@settings(max_examples=15)
@given(st.integers(0, 10_000), st.sampled_from([0.75, 0.9]))
def test_similar_pairs_match_brute_force(seed, identity):
    rng = np.random.default_rng(seed)
    root = generate_dna(rng, 600)
    sequences = [
        mutate_sequence(rng, root[: rng.integers(60, 600)], rng.random() / 6) for _ in range(8)
    ]
    kmers = [
        {
            min(kmer, reverse_complement(kmer))
            for kmer in (text[index : index + 16] for index in range(len(text) - 15))
        }
        for text in sequences
    ]
    parts = extract_coding_regions([text.encode() for text in sequences], torch.device("cpu"))[0]
    proteins = [translate(part[: len(part) // 3 * 3].decode()) for part in parts]
    windows = [{text[index : index + 7] for index in range(len(text) - 6)} for text in proteins]
    peptides = [{kmer for kmer in row if "*" not in kmer} for row in windows]

    def link_sets(sets, size, min_count):
        return [
            [len(a & b) >= max(min_count, identity**size * min(len(a), len(b))) for a in sets]
            for b in sets
        ]

    expected = np.logical_or(link_sets(kmers, 16, 24), link_sets(peptides, 7, 8))
    actual = link_sequences(sequences, identity)
    np.testing.assert_array_equal(actual.toarray(), expected)

    y, lengths = np.arange(8) % 2, np.array([len(text) for text in sequences])
    retained, same_class_pairs = (
        select_representatives(actual, lengths, y),
        np.array(expected) & (y == y[:, None]),
    )
    assert (same_class_pairs[retained][:, retained] == np.eye(retained.sum())).all()
    assert (same_class_pairs & (lengths >= lengths[:, None]))[:, retained].any(1).all()


def test_synonymous_recodings_with_arbitrary_labels_score_at_chance():
    rng, codons = np.random.default_rng(0), {}
    for codon, acid in standard_dna_table.forward_table.items():
        codons.setdefault(acid, []).append(codon)
    proteins = [rng.choice(list(codons), 120) for _ in range(60)]
    genes = [
        "".join(codons[acid][rng.integers(len(codons[acid]))] for acid in protein)
        for protein in proteins
        for _ in range(4)
    ]
    assert cluster_sequences(link_sequences(genes)).tolist() == np.repeat(range(60), 4).tolist()
    result = tbio.classify_sequences(
        genes[:120], genes[120:], "protein", "logistic", published_models=[]
    )
    assert 0.3 < result.held_out["auroc"] < 0.7
