"""Sample sheets, networks, gene lists and gene sets, as public databases and tools export them."""

import pytest

import tbio
from tbio.data.gene_names import GeneIndex
from tbio.io.cohort import load_cohort
from tbio.io.gene_names import read_gene_names

UUIDS = [f"{digit}e7d5ec6-a469-467c-b748-237353c23416" for digit in "123"]
BARCODES = ["TCGA-A1-0001", "TCGA-A1-0002"]


@pytest.fixture
def write_tsv(write_file):
    """Write a tab-separated file from lines with a ``~`` between their cells."""
    return lambda lines: write_file("x", "\n".join(lines).replace("~", "\t") + "\n")


SHEETS = {
    "cBioPortal": (
        [
            *("#Other id~Patient~Age", "#a~b~c", "#STRING~STRING~NUMBER", "#1~1~1"),
            "OTHER_PATIENT_ID~PATIENT_ID~age",
            f"{UUIDS[0]}~{BARCODES[0]}~61",
            f"{UUIDS[1]}~{BARCODES[1]}~55",
        ],
        BARCODES,
    ),
    "GDC biospecimen": (
        [
            "case_submitter_id~sample_id~sample_submitter_id~age",
            f"P1~{UUIDS[0]}~P1-01A~61",
            f"P1~{UUIDS[1]}~P1-11A~55",
        ],
        ["P1-01A", "P1-11A"],
    ),
    "TCGA biotab": (
        [
            "bcr_patient_uuid~bcr_patient_barcode~age",
            "bcr_patient_uuid~bcr_patient_barcode~age_at_diagnosis",
            "CDE_ID:~CDE_ID:2003301~CDE_ID:2006657",
            f"{UUIDS[2]}~TCGA-A1-0003~[Not Available]",
            f"{UUIDS[0]}~{BARCODES[0]}~61",
            f"{UUIDS[1]}~{BARCODES[1]}~55",
        ],
        BARCODES,
    ),
    "Firehose": (
        [
            f"Hybridization REF~{BARCODES[0]}~{BARCODES[1]}",
            *("Composite Element REF~value~value", "age~61~55", "gender~female~male"),
        ],
        BARCODES,
    ),
    "SDRF": (
        ["Source Name~Protocol REF~age~Protocol REF", "P1~P-1~61~P-2", "P2~P-1~55~P-2"],
        ["P1", "P2"],
    ),
    "SRA": (
        ["Run,BioSample,Sample Name,age", "SRR1,SAMN1,GSM1,61", "SRR2,SAMN1,GSM1,55"],
        ["SRR1", "SRR2"],
    ),
    "REDCap": (
        ["record_id,visit,age,relapse", "1,2020-01-02,61,", "2,2020-03-04,55,", "2,,,1"],
        ["1", "2"],
    ),
    "dates": (["Number,surgery,age", "1041,02/01/2020,61", "1052,04/03/2020,55"], ["1041", "1052"]),
    "full-width digits": (["sample,age", "S1,\uff16\uff11", "S2,55"], ["S1", "S2"]),
}


@pytest.mark.parametrize("layout", SHEETS)
def test_sheet_has_its_ids_and_numbers(write_tsv, layout):
    lines, ids = SHEETS[layout]
    ages = tbio.read_samples(write_tsv(lines))["age"].dropna()
    assert ages.to_dict() == dict(zip(ids, [61, 55], strict=True))


def test_sheet_with_samples_in_columns_is_transposed_by_its_label(write_file):
    matrix = write_file("matrix", "gene,a,b,c\nTP53,1,2,3\nMYC,4,5,7\n")
    sheet = write_file("sheet", "sample,c,b,a\ngroup,x,x,y\nage,50,60,70\n")
    assert load_cohort(matrix, "group", samples=sheet).labels.tolist() == ["y", "x", "x"]


def test_ambiguous_thousands_are_not_read_as_decimals(write_tsv):
    sheet = tbio.read_samples(write_tsv(["sample;days", "S1;1.200", "S2;350"]))
    assert sheet["days"].tolist() == ["1.200", "350"]


# Each has the edges TP53-MDM2 and EGFR-GRB2, and the second one's weight.
NETWORKS = {
    "BioGRID": (
        [
            "#BioGRID Interaction ID~Entrez Gene Interactor A~Entrez Gene Interactor B"
            "~Official Symbol Interactor A~Official Symbol Interactor B~Score",
            *("103~7157~4193~TP53~MDM2~-", "117~1956~2885~EGFR~GRB2~-0.35", "118~9~7157~-~TP53~-"),
        ],
        1,
    ),
    "OmniPath": (
        [
            "source~target~source_genesymbol~target_genesymbol~is_directed",
            *("P04637~Q00987~TP53~MDM2~1", "P00533~P62993~EGFR~GRB2~1"),
        ],
        1,
    ),
    "STRING API": (
        [
            "stringId_A~stringId_B~preferredName_A~preferredName_B~ncbiTaxonId~score",
            "9606.ENSP1~9606.ENSP2~TP53~MDM2~9606~0.8",
            "9606.ENSP3~9606.ENSP4~EGFR~GRB2~9606~0.4",
        ],
        0.5,
    ),
    "SIGNOR": (
        [
            "ENTITYA~TYPEA~IDA~ENTITYB~TYPEB~IDB~SCORE",
            "TP53~protein~P04637~MDM2~protein~Q00987~0.8",
            "EGFR~protein~P00533~GRB2~protein~P62993~0.4",
        ],
        0.5,
    ),
    "Pathway Commons": (
        [
            "PARTICIPANT_A~INTERACTION_TYPE~PARTICIPANT_B~INTERACTION_DATA_SOURCE",
            *("TP53~controls-expression-of~MDM2~pid", "EGFR~interacts-with~GRB2~BioGRID"),
        ],
        1,
    ),
    "DoRothEA": (["tf,confidence,target,mor", "TP53,A,MDM2,1", "EGFR,B,GRB2,-1"], 1),
    "SIF with a lone node": (["TP53 pp MDM2 TP53", "EGFR pp GRB2", "EGFR pd GRB2", "MYC"], 1),
    "SIF in upper case": (["TP53~BINDS~MDM2", "EGFR~BINDS~GRB2"], 1),
    "accessions beside symbols": (["TP53~P04637~MDM2~Q00987", "EGFR~P00533~GRB2~P62993"], 1),
    "edge ids": (["edge,bait,prey", "E1,TP53,MDM2", "E2,EGFR,GRB2"], 1),
    "p-values": (["gene1,gene2,pvalue", "TP53,MDM2,0.0001", "EGFR,GRB2,0.04"], 1),
    "trailing separator": (["TP53,MDM2,800,", "EGFR,GRB2,400,"], 0.5),
    "networkx": (["TP53 MDM2 {'weight': 8}", "EGFR GRB2 {'weight': 4}"], 0.5),
    "HIPPIE": (
        [
            "TP53~7157~MDM2~4193~0.8~experiments:in vivo;pmids:1",
            "EGFR~1956~GRB2~2885~0.4~experiments:in vitro;pmids:2",
        ],
        0.5,
    ),
    "units row": (["gene1,gene2,score", ",,-", "TP53,MDM2,8", "EGFR,GRB2,\uff14"], 0.5),
}


@pytest.mark.parametrize("layout", NETWORKS)
def test_network_has_its_genes_and_weights(write_tsv, layout):
    lines, weight = NETWORKS[layout]
    edges = tbio.read_network(write_tsv(lines), directed=True).to_frame()
    assert edges.to_numpy().tolist() == [["EGFR", "GRB2", weight], ["TP53", "MDM2", 1]]


def test_sif_with_equally_many_targets_in_each_row_keeps_them_all(write_file):
    network = tbio.read_network(write_file("x.sif", "TP53 pp MDM2 ATM\nEGFR pp GRB2 SHC1\n"))
    assert network.n_edges == 4


def test_leading_sample_ids_with_a_number_sign_are_not_comments(write_tsv):
    sheet = tbio.read_samples(write_tsv(["# a note", "sample~group", "#1~a", "#2~b", "#3~a"]))
    assert sheet["group"].to_dict() == {"#1": "a", "#2": "b", "#3": "a"}


def test_mitab_ids_resolve_through_a_names_table(write_tsv, write_file):
    names = write_file("names", "symbol,uniprot_id,entrez_id\nTP53,P04637,7157\nMDM2,Q00987,4193\n")
    lines = [
        "#ID(s) interactor A~ID(s) interactor B~Alt. ID(s) interactor A~Alt. ID(s) interactor B",
        "uniprotkb:P04637-2~uniprotkb:Q00987~intact:EBI-1~intact:EBI-2",
        "entrez gene/locuslink:7157~entrez gene/locuslink:4193~biogrid:3~biogrid:4",
    ]
    assert tbio.read_network(write_tsv(lines), names).genes.tolist() == ["MDM2", "TP53"]


def test_channel_is_excluded_from_string_web_export(write_tsv):
    header = (
        "#node1~node2~experimentally_determined_interaction~automated_textmining~combined_score"
    )
    path = write_tsv([header, "TP53~MDM2~0.8~0~0.8", "EGFR~GRB2~0.4~0.6~0.75"])
    weights = tbio.read_network(path, min_score=0.1, without=["textmining"]).to_frame()["weight"]
    assert weights.tolist() == pytest.approx([0.5, 1])
    with pytest.raises(tbio.InputError, match="no channel 'fusion'"):
        tbio.read_network(path, without=["fusion"])


GENE_LISTS = {
    "COSMIC": ["Gene Symbol,Name,Entrez GeneId", "TP53,tumor protein,7157", "EGFR,a receptor,1956"],
    "OncoKB": ["Hugo Symbol~Entrez Gene ID~# of resources", "TP53~7157~7", "EGFR~1956~6"],
    "NCG": ["entrez~symbol~pubmed_id", "7157~TP53~31444325", "1956~EGFR~29625053"],
    "HGNC": ["Previous symbols~Approved symbol", "~TP53", "ERBB~EGFR"],
    "DAVID": ["ID~Gene Name", "TP53~tumor protein p53(TP53)", "EGFR~a receptor(EGFR)"],
    "blank symbols": ["id,hgnc_symbol", "1007_s_at,TP53", "EGFR,"],
    "numbered": ["1. TP53", "2. EGFR"],
    "Python": ["['TP53', 'EGFR']"],
}


@pytest.mark.parametrize("layout", GENE_LISTS)
def test_gene_list_has_its_genes(write_tsv, layout):
    assert tbio.read_gene_list(write_tsv(GENE_LISTS[layout])).index.tolist() == ["TP53", "EGFR"]


def test_wrapped_gene_list_may_have_uneven_lines(write_tsv):
    genes = tbio.read_gene_list(write_tsv(["TP53, EGFR, KRAS,", "MYC, PTEN"]))
    assert genes.index.tolist() == ["TP53", "EGFR", "KRAS", "MYC", "PTEN"]


def test_other_integer_ids_are_not_taken_for_entrez_ids(write_tsv):
    path = write_tsv(["symbol~omim_id~pubmed_id~entrez_id", "A1BG~7157~5~1", "TP53~191170~1~7157"])
    index = GeneIndex(tbio.read_gene_list(path).index, read_gene_names(path))
    assert index.find_indices(["7157", "1", "5"]).tolist() == [1, 0, -1]


@pytest.mark.parametrize("separator", "~,;")
def test_gaf_saved_by_a_spreadsheet_keeps_its_annotations(write_tsv, separator):
    cells = ["UniProtKB", "P04637", "TP53", "enables", "GO:0003677", "PMID:1", "IDA", "", "F"]
    rows = [["GO annotations", *[""] * 16], [*cells, *[""] * 8], ["Total", *[""] * 15, "1"]]
    lines = [separator.join(f'"{cell}"' for cell in row) for row in rows]
    assert dict(tbio.read_gene_sets(write_tsv(lines))) == {"GO:0003677": ["TP53"]}


@pytest.mark.parametrize(
    ("read", "lines", "message"),
    [
        (tbio.read_samples, ["S1~tumor", "S2~normal", "S3~tumor"], "lacks a header"),
        (tbio.read_samples, ["sample,age,age", "S1,5,6"], "more than one column called 'age'"),
        (tbio.read_network, [",TP53,MYC", "TP53,0,1", "MYC,1,0"], "no list of edges"),
        (tbio.read_network, ["ENSG00000141510,TP53", "ENSG00000146648,EGFR"], "no list of edges"),
        (tbio.read_network, ["TP53;MDM2;950", "EGFR;GRB2;1.234"], "decimals or thousands"),
        (tbio.read_network, ["TP53,MDM2,9", "EGFR,GRB2,8", "MYC,MAX"], "has 2 cells"),
        (tbio.read_gene_list, ["up,down", "TP53,EGFR", "KRAS,MYC"], "several columns"),
        (tbio.read_gene_list, ["<!DOCTYPE html>", "<html>"], "is a web page"),
        (tbio.read_gene_sets, ['{"APOPTOSIS":{"geneSymbols":["TP53","BAX"]}}'], "JSON"),
        (tbio.read_gene_sets, ["A~B~C", "TP53~CDK4~KRAS", "BAX~RB1~BRAF"], "one line for each set"),
        (tbio.read_gene_sets, ["P53~TP53~BAX~FAS", "CYCLE~CDK4~RB1"], "a description"),
        (tbio.read_gene_sets, ["P53,7157,TP53", "P53,581,BAX"], "one line for each set"),
    ],
)
def test_other_layout_is_rejected_with_its_cause(write_tsv, read, lines, message):
    with pytest.raises(tbio.InputError, match=message):
        read(write_tsv(lines))
