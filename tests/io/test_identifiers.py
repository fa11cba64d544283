"""Id columns, header rows and sample ids, in the layouts that other tools write."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tbio
from tbio.data.sample_ids import match_samples
from tbio.io.cohort import load_cohort
from tbio.io.gene_tables import as_gene_table

GENES = ["TP53", "EGFR", "KRAS", "PTEN", "BRCA1", "MYC", "CDK4", "RB1"]
TARGETS = ["MDM2", "GRB2", "BRAF", "AKT1", "BARD1", "MAX", "RB1", "E2F1"]
SAMPLES = [f"S{number:02}" for number in range(1, 9)]
CLASSES = ["tumor", "normal"] * 4
PATIENTS = [f"TCGA-ZZ-{number}" for number in range(1000, 1008)]
DISTRACTORS = {
    "chrom": ["chr1", "chr2", "chrX", "chr7", "chr9", "chr11", "chr12", "chr13"],
    "role": ["oncogene", "suppressor"] * 4,
    "panel": ["PanCancer360"] * 8,
    "logFC": [f"{number / 3 - 1:.3f}" for number in range(8)],
}
ENDPOINT_HEADINGS = [
    *(("source", "target"), ("V1", "V2"), ("bait", "prey"), ("fromNode", "toNode")),
    *(("ENTITYA", "ENTITYB"), ("source_genesymbol", "target_genesymbol"), ("TF", "Target")),
]
ROW_NUMBERS = st.sampled_from([None, range(8), range(1, 9), [9, 2, 14, 3, 7, 30, 1, 5]])


@st.composite
def format_layout(draw, columns, distractors=tuple(DISTRACTORS)):
    """``columns`` among distractors, with any row numbers, separator, quotes and # lines."""
    leading = draw(st.lists(st.sampled_from(distractors), unique=True, max_size=3))
    table = {name: DISTRACTORS[name] for name in leading} | columns
    if numbers := draw(ROW_NUMBERS):
        table = {draw(st.sampled_from(["", "X", "Unnamed: 0"])): numbers} | table
    separator, quote = draw(st.sampled_from("\t,;")), draw(st.sampled_from(["", '"']))
    rows = [list(table), *zip(*table.values(), strict=True)]
    lines = [separator.join(f"{quote}{cell}{quote}" for cell in row) for row in rows]
    if separator == "\t" and len(table) > 1 and draw(st.booleans()):
        lines[:0] = ["#" + "\t".join([cell] * len(table)) for cell in ("A", "B c", "STRING", "1")]
    return "\n".join(lines) + "\n"


def format_matrix(ids):
    rows = [["gene", *ids], *([gene, *range(n, n + len(ids))] for n, gene in enumerate(GENES))]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def format_sheet(ids, classes=CLASSES):
    return "id,class\n" + "".join(f"{a},{b}\n" for a, b in zip(ids, classes, strict=False))


@given(st.data(), st.sampled_from(["gene", "x", "V1"]))
def test_gene_list_ignores_other_columns(write_file, data, heading):
    text = data.draw(format_layout({heading: GENES}, ("chrom", "logFC", "role", "panel")))
    assert tbio.read_gene_list(write_file("genes", text)).index.tolist() == GENES


@given(st.data(), st.sampled_from(ENDPOINT_HEADINGS))
def test_edge_list_ignores_other_columns(write_file, data, headings):
    columns = dict(zip(headings, (GENES, TARGETS), strict=True))
    text = data.draw(format_layout(columns, ("chrom", "role", "panel")))
    edges = tbio.read_network(write_file("edges", text), directed=True).to_frame()
    assert set(edges.itertuples(index=False)) == set(zip(GENES, TARGETS, [1] * 8, strict=True))


@given(st.data(), st.sampled_from(["id", "Sample Name", "biopsy", "PATIENT_ID", "record_id"]))
def test_sheet_is_indexed_by_its_ids(write_file, data, heading):
    text = data.draw(format_layout({heading: SAMPLES, "class": CLASSES}))
    actual = tbio.read_samples(write_file("sheet", text))["class"].to_dict()
    assert actual == dict(zip(SAMPLES, CLASSES, strict=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("chr17\t7668402\t7687550\tTP53\nchr7\t55019017\t55211628\tEGFR\n", ["TP53", "EGFR"]),
        ("1\tTP53\n2\tEGFR\n", ["TP53", "EGFR"]),
        ("0.9,TP53\n0.7,EGFR\n", ["TP53", "EGFR"]),
        ("id,hugo\n1,TP53\n2,EGFR\n", ["TP53", "EGFR"]),
        (",0\n0,TP53\n1,EGFR\n", ["TP53", "EGFR"]),
        ('"","logFC"\n"7157",1.5\n"1956",-2.5\n', ["7157", "1956"]),
        ('"","x"\n"1",7157\n"2",1956\n', ["7157", "1956"]),
        ("Details\t\ngene\tlogFC\nTP53\t1.5\nEGFR\t2.5\n", ["TP53", "EGFR"]),
        ("Hits\tStatistics\ngene\tlogFC\nTP53\t1.5\nEGFR\t2.5\n", ["TP53", "EGFR"]),
        ("BAX\nBID\nIDS\nFAS\n", ["BAX", "BID", "IDS", "FAS"]),
        ("7157\n1956\n", ["7157", "1956"]),
        ("gene\nTP53\n'--\nEGFR\n", ["TP53", "EGFR"]),
    ],
)
def test_gene_column_is_found_by_content(write_file, text, expected):
    assert tbio.read_gene_list(write_file("genes", text)).index.tolist() == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1\tTP53\tMDM2\n3\tEGFR\tGRB2\n", {("TP53", "MDM2", 1), ("EGFR", "GRB2", 1)}),
        ("0.5,TP53,MDM2\n1.0,EGFR,GRB2\n", {("TP53", "MDM2", 0.5), ("EGFR", "GRB2", 1)}),
        ("TP53 pp MDM2\nEGFR pd GRB2\n", {("TP53", "MDM2", 1), ("EGFR", "GRB2", 1)}),
        ("7157 4193 400\n1956 2885 800\n", {("7157", "4193", 0.5), ("1956", "2885", 1)}),
        ("1 2\n2 3\n", {("1", "2", 1), ("2", "3", 1)}),
        ("wg,arm\nen,hh\n", {("wg", "arm", 1), ("en", "hh", 1)}),
        ("Myc,Trp53\nMyc,Bax\n", {("Myc", "Trp53", 1), ("Myc", "Bax", 1)}),
        ("a,b\nTP53,MDM2\nEGFR,'--\n", {("TP53", "MDM2", 1)}),
    ],
)
def test_endpoints_are_found_by_content(write_file, text, expected):
    edges = tbio.read_network(write_file("edges", text), directed=True).to_frame()
    assert set(edges.itertuples(index=False)) == expected


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (tbio.read_network, "gene2\tscore\nMDM2\t0.95\nGRB2\t0.8\n", "two columns of genes"),
        (tbio.read_network, "MDM2\t950\nGRB2\t800\n", "two columns of genes"),
        (tbio.read_network, ",gene\n1,MDM2\n2,GRB2\n", "two columns of genes"),
        (tbio.read_network, "TP53,chr17\nEGFR,chr7\n", "two columns of genes"),
        (tbio.read_network, "TP53,suppressor\nEGFR,oncogene\n", "two columns of genes"),
        (tbio.read_gene_list, ",score\n1,0.5\n2,0.7\n", "no genes"),
        (tbio.read_gene_list, "logFC\n1.5\n-2.25\n", "no genes"),
        (tbio.read_gene_list, "1.5\n-2.25\n", "no genes"),
        (tbio.read_samples, "score,class\n0.5,a\n0.7,b\n", "no sample ids"),
        (tbio.read_samples, "sample,class\ns1,a\ns1,b\n", "differing rows"),
    ],
)
def test_table_without_identifiers_is_rejected(write_file, read, text, message):
    with pytest.raises(tbio.InputError, match=message):
        read(write_file("table", text))


def test_gdc_rows_merge_unless_a_used_column_differs(write_file):
    rows = [
        f"{patient}\t{label}\t{days}\t61\t{patient}_treatment{number}\t{treatment}\n"
        for patient, label, days in zip(PATIENTS, CLASSES, ["'--", *range(7)], strict=True)
        for number, treatment in enumerate(["Radiation", "Drug"])
    ]
    header = "case_submitter_id\tclass\tdays\tage\ttreatment_submitter_id\ttreatment\n"
    sheet = write_file("clinical.tsv", header + "".join(rows))
    matrix = write_file("matrix.csv", format_matrix(PATIENTS))
    assert load_cohort(matrix, "class", samples=sheet).labels.tolist() == CLASSES
    with pytest.raises(tbio.InputError, match=r"differing rows.*'treatment'"):
        load_cohort(matrix, "treatment", samples=sheet)
    with pytest.warns(UserWarning, match="'treatment', the value is missing"):
        samples = tbio.read_samples(sheet)
    assert samples["days"].dropna().to_dict() == dict(zip(PATIENTS[1:], range(7), strict=True))
    assert samples["treatment"].isna().all()


@given(
    st.sampled_from(
        [
            "/data/run_2/{}.sorted.bam",
            "star\\{}Aligned.sortedByCoord.out.bam",
            "quants/{}/quant.sf",
            "{}_S1_L001_R1_001.fastq.gz",
            "{}.genes.results",
            "GSM12345_{}.CEL.gz",
            "LFQ intensity {}",
            "X.home.lab.{}.bam",
            "{}_TPM",
        ]
    ),
    st.permutations(["S1", "S10", "S11", "P-2", "P-2_b", "ctrl_3"]),
    st.booleans(),
)
def test_ids_match_through_pipeline_affixes(template, ids, is_reversed):
    plain, extended = sorted(ids), [template.format(name) for name in ids]
    queries, available = (plain, extended) if is_reversed else (extended, plain)
    pairs = {(queries[q], available[m.index]) for q, m in match_samples(queries, available).items()}
    expected = {(template.format(name), name)[:: -1 if is_reversed else 1] for name in ids}
    assert pairs == expected


@pytest.mark.parametrize(
    ("queries", "available", "expected"),
    [
        (["P1_tumor", "P1_normal"], ["P1"], {}),
        (["a/s1.bam", "b/s1.bam"], ["s1"], {}),
        (["s1", "s2", "s3_rerun"], ["s1", "s2", "s3"], {0: 0, 1: 1}),
        (["sample_61", "sample_62"], ["61", "62"], {}),
        (["TCGA-ZZ-1000"], ["TCGA-ZZ-1000-01", "TCGA-ZZ-1000-11"], {}),
        (["TCGA-ZZ-1000-11A"], ["TCGA-ZZ-1000-01"], {}),
        (["TCGA-ZZ-1000-01A-11R"], ["TCGA-ZZ-1000-01B", "TCGA-ZZ-1000-01A"], {0: 1}),
    ],
)
def test_ambiguous_ids_do_not_match(queries, available, expected):
    assert {q: match.index for q, match in match_samples(queries, available).items()} == expected


@pytest.mark.parametrize(
    ("matrix_suffix", "sheet_suffix", "level"),
    [
        ("-01", "", "patient"),
        (".01A.11R.A00Z.07", "", "patient"),
        ("-01A-11R-A00Z-07", "-01", "sample"),
        ("", "-01A", "patient"),
    ],
)
def test_barcodes_match_across_levels(write_file, matrix_suffix, sheet_suffix, level):
    matrix = write_file("matrix.csv", format_matrix([name + matrix_suffix for name in PATIENTS]))
    sheet = format_sheet([name + sheet_suffix for name in PATIENTS[::-1]], CLASSES[::-1])
    cohort = load_cohort(matrix, "class", samples=write_file("sheet.csv", sheet))
    assert cohort.labels.tolist() == CLASSES
    assert any(f"8 of them to column 'id' by the {level} part" in note for note in cohort.notes)


def test_sample_barcodes_take_precedence_over_patient_barcodes(write_file):
    ids = [f"{name}-01A" for name in PATIENTS[:7]] + [f"{PATIENTS[7]}-11A"]
    rows = [f"{name},{name}-01,{label}\n" for name, label in zip(PATIENTS, CLASSES, strict=True)]
    matrix = write_file("matrix.csv", format_matrix(ids))
    sheet = write_file("sheet.csv", "PATIENT_ID,SAMPLE_ID,class\n" + "".join(rows))
    assert load_cohort(matrix, "class", samples=sheet).labels.index.tolist() == ids[:7]
    cohort = load_cohort(matrix, "class", samples=write_file("sheet.csv", format_sheet(PATIENTS)))
    assert cohort.labels.index.tolist() == ids[:7]
    assert any("Left out 1 samples of normal tissue" in note for note in cohort.notes)


def test_row_numbers_never_match_numeric_sample_ids(write_file):
    matrix = write_file("matrix.csv", format_matrix(range(1, 5)))
    sheet = write_file("sheet.csv", ",id,class\n1,4,a\n2,3,a\n3,2,b\n4,1,b\n")
    assert load_cohort(matrix, "class", samples=sheet).labels.tolist() == list("bbaa")
    sheet = write_file("sheet.csv", ",id,class\n1,s4,a\n2,s3,a\n3,s2,b\n4,s1,b\n")
    with pytest.raises(tbio.InputError, match="no sample ids in common"):
        load_cohort(matrix, "class", samples=sheet)


def test_series_is_a_gene_table_with_one_column():
    rates = pd.Series({"TP53": 0.5, "MYC": 2.0}, name="rate")
    assert as_gene_table(rates, "features").values.to_dict() == {"rate": rates.to_dict()}
