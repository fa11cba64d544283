import networkx as nx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tbio
from tbio.data.gene_names import GeneIndex
from tbio.io.gene_names import read_gene_names

OBO = """format-version: 1.2

[Term]
id: GO:1
name: root
namespace: biological_process

[Term]
id: GO:2
name: whole
namespace: biological_process
alt_id: GO:20
is_a: GO:1 ! root

[Term]
id: GO:3
name: part
namespace: biological_process
relationship: part_of GO:2 ! whole

[Term]
id: GO:4
name: regulation
namespace: biological_process
is_a: GO:1 ! root
relationship: regulates GO:2 ! whole
relationship: has_part GO:3 ! part

[Term]
id: GO:5
is_obsolete: true
replaced_by: GO:4

[Term]
id: GO:6
is_obsolete: true
consider: GO:2

[Typedef]
id: part_of
"""


def format_gaf(*rows):
    lines = [
        ["UniProtKB", f"P{gene}", gene, qualifier, term, "PMID:1", code, "", "P", *[""] * 8]
        for gene, qualifier, term, code in rows
    ]
    return "!gaf-version: 2.2\n" + "".join("\t".join(line) + "\n" for line in lines)


GAF = format_gaf(
    ("A", "", "GO:3", "IDA"),
    ("B", "involved_in", "GO:20", "IEA"),
    ("C", "enables", "GO:5", "IMP"),
    ("D", "NOT|enables", "GO:3", "IDA"),
    ("E", "NOT", "GO:3", "IDA"),
    ("F", "", "GO:6", "IDA"),
)


def test_annotations_propagate_over_is_a_and_part_of_only(write_file):
    files = write_file("a.gaf", GAF), write_file("go.obo", OBO)
    expected = {"GO:1": ["A", "B", "C"], "GO:2": ["A", "B"], "GO:3": ["A"], "GO:4": ["C"]}
    assert dict(tbio.read_gene_sets(*files)) == expected
    assert tbio.read_gene_sets(*files, without_evidence=["iea"])["GO:2"] == ["A"]
    assert tbio.read_gene_sets(files[0])["GO:3"] == ["A"]


@given(st.lists(st.tuples(st.integers(1, 11), st.integers(0, 10), st.booleans()), max_size=20))
def test_gene_belongs_to_all_ancestors_of_its_term(write_file, links):
    graph = nx.empty_graph(12, nx.DiGraph)
    stanzas = {term: f"[Term]\nid: GO:{term}\n" for term in graph}
    for child, parent, is_a in links:
        graph.add_edge(child, parent % child)
        stanzas[child] += f"{'is_a:' if is_a else 'relationship: part_of'} GO:{parent % child}\n"
    files = (
        write_file("a.gaf", format_gaf(("A", "", "GO:11", "IDA"))),
        write_file("o.obo", "".join(stanzas.values())),
    )
    expected = {f"GO:{term}" for term in {11} | nx.descendants(graph, 11)}
    assert set(tbio.read_gene_sets(*files)) == expected


def test_sets_map_onto_gene_index_and_report_unmatched_genes(write_file):
    path = write_file("kegg.gmt", "hsa2\tSecond\tb\tZ\t\t\n\nhsa1\tFirst\tA\tB\tA\nhsa3\tna\tZ\n")
    index = GeneIndex(pd.Index(["A", "B", "C"]), read_gene_names(None))
    annotation = tbio.read_gene_sets(path).annotate_genes(index, "the network")
    assert annotation.terms["name"].to_dict() == {"hsa1": "First", "hsa2": "Second"}
    assert annotation.members.toarray().tolist() == [[True, False], [True, True], [False, False]]
    assert annotation.unmatched == {"kegg.gmt": ["Z"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OBO, "`ontology`"),
        ("TP53\nMYC\n", "no gene sets"),
        (GAF[:-30], "Download the file again"),
    ],
)
def test_invalid_gene_set_file_is_rejected(write_file, text, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.read_gene_sets(write_file("sets.txt", text))
