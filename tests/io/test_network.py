import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tbio
from tbio.data.gene_names import GeneIndex, require_matches
from tbio.data.network import normalize_edges
from tbio.io.gene_lists import match_genes
from tbio.io.gene_names import read_gene_names

INFO = """#string_protein_id\tpreferred_name\tprotein_size\tannotation
9606.ENSP00000000001\tTP53\t393\ttumor protein p53
9606.ENSP00000000002\tKIAA0101\t111\tan old symbol
9606.ENSP00000000003\tMLL2\t5537\tan old symbol of two genes
9606.ENSP00000000004\tKMT2B\t2715\tone of those two
"""
GENES = """entrez_id\tsymbol\tgene_type\taliases\tensembl_gene_ids\tuniprot_ids\tname
7157\tTP53\tprotein-coding\tP53|LFS1\tENSG00000141510\tP04637\tp53
9768\tPCLAF\tprotein-coding\tKIAA0101|PAF\tENSG00000166803\tQ15004\tclamp factor
8085\tKMT2D\tprotein-coding\tMLL2|MLL4\tENSG00000167548\tO14686\tmethyltransferase
9757\tKMT2B\tprotein-coding\tMLL2|MLL4|TP53\tENSG00000272333\tQ9UMN6\tmethyltransferase
"""
ALIASES = "#string_protein_id\talias\tsource\n9606.ENSP00000000002\tp15PAF\tUniProt Ensembl\n"
LINKS = """protein1 protein2 neighborhood fusion cooccurence coexpression experimental database \
textmining combined_score
9606.ENSP00000000001 9606.ENSP00000000002 0 0 0 0 0 0 718 718
9606.ENSP00000000001 9606.ENSP00000000003 0 0 0 0 500 800 500 945
9606.ENSP00000000004 9606.ENSP00000000003 0 0 0 0 400 0 0 400
"""


def get_edge_weights(network):
    return {(a, b): weight for a, b, weight in network.to_frame().itertuples(index=False)}


@pytest.fixture
def string_files(write_file):
    names = [
        write_file("info.txt", INFO),
        write_file("genes.tsv", GENES),
        write_file("aliases.txt", ALIASES),
    ]
    return write_file("links.txt", LINKS), names


def test_string_links_get_symbols_weights_and_a_threshold(string_files):
    expected = {("KIAA0101", "TP53"): 718 / 945, ("MLL2", "TP53"): 1, ("KMT2B", "MLL2"): 400 / 945}
    assert get_edge_weights(tbio.read_network(*string_files)) == pytest.approx(expected)
    assert tbio.read_network(*string_files, min_score=700).genes.tolist() == [
        "KIAA0101",
        "MLL2",
        "TP53",
    ]


def test_excluded_channel_follows_string_formula(string_files):
    score = round(1 - (1 - 0.5) * (1 - 0.8) / (1 - 0.041), 3)
    actual = get_edge_weights(tbio.read_network(*string_files, without=["Text-mining"]))
    assert actual == pytest.approx({("MLL2", "TP53"): 1, ("KMT2B", "MLL2"): 0.4 / score})


def test_names_table_of_another_version_is_rejected(string_files, write_file):
    with pytest.raises(tbio.InputError, match="lack 2 of its 4 proteins"):
        tbio.read_network(
            string_files[0], write_file("other.txt", "".join(INFO.splitlines(True)[:3]))
        )


def test_aliases_and_ids_resolve_to_the_same_gene(string_files):
    network = tbio.read_network(*string_files)
    expected = {
        "TP53": ["tp53", " P53", "7157", "7157.0", "ENSG00000141510.18", "ENSP00000000001"],
        "KIAA0101": ["PCLAF", "KIAA0101", "9768", "Q15004", "p15PAF"],
        "MLL2": ["KMT2D", "8085", "9606.ENSP00000000003"],
        "KMT2B": ["9757"],
    }
    for gene, names in expected.items():
        assert network.index.find_indices(names).tolist() == [network.genes.get_loc(gene)] * len(
            names
        )
    assert network.index.find_indices(["MLL4", "BRCA1"]).tolist() == [-1, -1]


@given(
    pairs=st.dictionaries(
        st.tuples(st.integers(0, 4), st.integers(5, 9)), st.integers(1, 999), min_size=2
    ),
    separator=st.sampled_from(["\t", ",", ";", " "]),
    header=st.sampled_from([None, ["source", "target", "weight"], ["Gene1", "Gene2", "Score"]]),
    both_ways=st.booleans(),
)
def test_edge_list_is_invariant_to_file_dialect(write_file, pairs, separator, header, both_ways):
    rows = [[f"G{a}", f"G{b}", str(score)] for (a, b), score in pairs.items()]
    rows += [[b, a, score] for a, b, score in rows] * both_ways + [["G1", "G1", "1"]]
    text = "\r\n".join(map(separator.join, [header, *rows] if header else rows))
    expected = {(f"G{a}", f"G{b}"): score / max(pairs.values()) for (a, b), score in pairs.items()}
    assert get_edge_weights(tbio.read_network(write_file("edges.txt", text))) == pytest.approx(
        expected
    )


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5), st.integers(1, 9)), min_size=1),
    st.booleans(),
)
def test_normalized_edges_equal_the_maxima_of_a_dense_matrix(rows, directed):
    dense = np.zeros((6, 6))
    for source, target, weight in rows:
        dense[source, target] = max(dense[source, target], weight) * (source != target)
    dense = dense if directed else np.maximum(dense, dense.T)
    columns = np.array(rows).T
    edges, weights = normalize_edges(columns[:2], columns[2].astype(float), 6, directed=directed)
    np.testing.assert_array_equal(edges, np.nonzero(dense))
    np.testing.assert_array_equal(weights, dense[dense > 0])


def test_regulatory_network_keeps_its_direction_and_ignores_citations(write_file):
    path = write_file("trrust.tsv", "MYC\tBAX\tActivation\t22909821\nMYC\tTP53\tUnknown\t123\n")
    assert get_edge_weights(tbio.read_network(path, directed=True)) == {
        ("MYC", "BAX"): 1,
        ("MYC", "TP53"): 1,
    }


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("TP53\nMYC\n", {}, "no list of edges"),
        ("source,target,score\nA,B,high\nB,C,1\n", {}, "'high'"),
        ("A,B,5\nB,C,6\n", {"min_score": 7}, "reach 6"),
        ("A,B,5\nB,C,6\n", {"without": ["textmining"]}, "no evidence channels"),
        (LINKS, {"without": ["textmine"]}, "Did you mean 'textmining'"),
    ],
)
def test_invalid_network_is_rejected(write_file, text, options, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.read_network(write_file("bad.txt", text), **options)


@pytest.mark.parametrize(
    "text",
    [
        "TP53\nPCLAF\nBRCA1\n",
        "gene\n\ntp53\nPCLAF\nBRCA1\nBRCA1",
        "TP53, PCLAF, BRCA1\n",
        "GeneID\tGeneSymbol\tAlias\n7157\tTP53\tP53\n9768\tRENAMED\t-\n672\tBRCA1\tKMT2B\n",
    ],
)
def test_gene_list_matching_reports_missing_genes(string_files, write_file, text):
    network = tbio.read_network(*string_files)
    matched = match_genes(write_file("list.txt", text), network.index, "genes")
    assert network.genes[matched.matched_indices].tolist() == ["KIAA0101", "TP53"]
    assert matched.missing == ["BRCA1"]
    assert "2 of the 3" in matched.note


def test_low_match_rate_error_suggests_names_table():
    index = GeneIndex(pd.Index([f"9606.ENSP{n}" for n in range(50)]), read_gene_names(None))
    names = pd.Index([f"G{n}" for n in range(30)])
    with pytest.raises(tbio.InputError, match=r"Only 1 of the 30 .* `names`"):
        require_matches(names, np.r_[0, [-1] * 29], index, "known genes", "the network")
