import gzip
import textwrap

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tbio
from tbio.io.fasta import extract_header_values
from tbio.io.gene_tables import read_scores


@given(
    st.lists(st.text("ACGTNRY", min_size=1, max_size=40), min_size=1, max_size=4),
    st.integers(1, 50),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n  "]),
    st.sampled_from([str, str.lower, lambda text: text.replace("T", "U")]),
    st.sampled_from(["", "\ufeff", "My genes\n", "; a comment\n"]),
    st.sampled_from([bytes, gzip.compress]),
)
def test_sequences_are_invariant_to_file_dialect(
    write_file, sequences, width, end, spell, top, pack
):
    lines = [
        line
        for number, sequence in enumerate(sequences)
        for line in (f">g{number} a gene", *textwrap.wrap(spell(sequence), width))
    ]
    actual = tbio.read_sequences(write_file("x.fa", pack((top + end.join(lines)).encode())))
    assert actual.to_dict() == {f"g{number}": text for number, text in enumerate(sequences)}


def test_ids_are_derived_from_headers(write_file):
    headers = ["sp|P1|X y", "", "Homo sapiens A", "Homo sapiens B", "<b>é>", " 007\tz", "a", "a"]
    actual = tbio.read_sequences(
        write_file("x.fa", "".join(f">{text}\nACGT\n" for text in headers))
    )
    assert actual.index.tolist() == ["sp|P1|X", "sequence_2", *headers[2:5], "007", "a", "a"]


def test_genbank_listings_alignments_and_headerless_sequences_are_parsed(write_file):
    assert (
        tbio.read_sequences(write_file("x", ">a\n 1 acg-t\xa0kM..\n61 xn\n")).item() == "ACGTKMXN"
    )
    assert tbio.read_sequences(write_file("x", "acgu\n")).to_dict() == {"sequence_1": "ACGT"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (">ok\nACGT\n>p53\nMEEPQSDPSVEPPLSQ*\n", "'p53' looks like a protein"),
        (">short\nMKVSHRDWAK\n", "'short' looks like a protein"),
        (">a\n>b\nACGT\n", "'a' is empty"),
        (">a\nACGT\n>last\n\n", "'last' is empty"),
        (">a\nACGT>b\nACGT\n", "holds '>'"),
        ("ACGTACGTACGTACGT\n>b\nACGT\n", "bases above its first header"),
        ("gene,s1\nTP53,1\n", "not FASTA"),
        ("@read\nACGT\n+\nIIII\n", "not FASTA"),
        (" \n", "is empty"),
        (gzip.compress(b">a\n" + b"ACGT" * 99)[:-12], "cut short"),
    ],
)
def test_invalid_file_error_names_file_and_cause(write_file, text, message):
    with pytest.raises(tbio.InputError, match=rf"x\.fa.*{message}"):
        tbio.read_sequences(write_file("x.fa", text))


def test_header_values_are_extracted_by_key():
    headers = pd.Series(["a Source=x y=1", "b [source=y]", "c resource=z"])
    assert extract_header_values(headers, "source").fillna("").tolist() == ["x", "y", ""]


def test_score_columns_are_named_and_negated_on_request(write_file):
    first_path = write_file("one.csv", "gene;score;Rank\nA;0,5;1\nB;0,25;2\n")
    second_path = write_file("two.tsv", "gene\tscore\nB\t3\nA\tNA\nC\t1\n")
    scores = read_scores([first_path, second_path], ["rank"])
    assert {name: column["B"] for name, column in scores.items()} == {
        "one score": 0.25,
        "Rank": -2,
        "two score": 3,
    }
    with pytest.raises(tbio.InputError, match="repeats the ids 'A'"):
        read_scores([write_file("x.csv", "gene,score\nA,1\nA,2\nB,3\n")])
