import datetime
import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from anndata.io import write_elem
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

import tbio
from tbio.io import numeric_columns
from tbio.io.cohort import load_cohort
from tbio.io.dates import find_date_symbols
from tbio.io.gene_lists import read_gene_list
from tbio.io.layout import inspect_table
from tbio.io.matrix import read_matrix
from tbio.io.platform import read_gene_symbols

ANNDATA = Path(__file__).parent / "files" / "anndata-0.12.h5ad"
MATRIX = "gene\ts1\ts2\ts3\na\t1\t2\t3\nb\t4\t5\t6\n"
DATASET = (
    "^DATASET = GDS1\n"
    "^SUBSET = GDS1_1\n!subset_description = tumor\n!subset_sample_id = GSM2\n"
    "!subset_type = disease state\n"
    "^SUBSET = GDS1_2\n!subset_description = normal\n!subset_sample_id = GSM1\n"
    "!subset_type = disease state\n"
    "^DATASET = GDS1\n#GSM1 = Value for GSM1: one; src: kidney\n!dataset_table_begin\n"
    "ID_REF\tIDENTIFIER\tGSM1\tGSM2\tGI\na\tTP53\t1.5\tnull\t7\nb\t--Control\t2\t3\t8\n"
    "!dataset_table_end\n"
)


def format_soft_sample(number, platform, rows):
    return (
        f"^SAMPLE = GSM{number}\n!Sample_characteristics_ch1 = state: {'ab'[number % 2]}\n"
        f"!Sample_platform_id = {platform}\n!sample_table_begin\nID_REF\tCALL\tVALUE\n{rows}"
        "!sample_table_end\n"
    )


FAMILY = (
    "^SERIES = GSE1\n!Series_sample_id = GSM3\n^PLATFORM = GPL1\n!platform_table_begin\n"
    'ID\tTitle\tGene Symbol\na\t"5 prime\tTP53 /// MYC\nb\n!platform_table_end\n'
    + format_soft_sample(1, "GPL1", "a\tP\t1.5\nb\tA\t2\n")
    + format_soft_sample(2, "GPL1", "b\tP\t3\na\tA\t\n")
    + format_soft_sample(3, "GPL2", "c\tP\t9\n")
)


def test_soft_dataset_is_parsed(write_file):
    cohort = load_cohort(write_file("x", DATASET), "Disease state")
    np.testing.assert_array_equal(cohort.values, [[1.5, 2], [np.nan, 3]])
    assert cohort.labels.tolist() == ["normal", "tumor"]
    assert cohort.genes.dropna().to_dict() == {"a": "TP53"}


def test_soft_family_selects_platform_by_name_or_sample_sheet(write_file):
    path, sheet = write_file("x", FAMILY), write_file("sheet", "id,state\nGSM1,b\nGSM2,a\n")
    for choice in ({"platform": "GPL1"}, {"samples": sheet}):
        cohort = load_cohort(path, "state", **choice)
        np.testing.assert_array_equal(cohort.values[["a", "b"]], [[1.5, 2], [np.nan, 3]])
        assert cohort.labels.tolist() == ["b", "a"]
        assert cohort.genes.dropna().to_dict() == {"a": "TP53 /// MYC"}
    assert tbio.read_expression(path, platform="GPL2").to_dict() == {"c": {"GSM3": 9}}
    assert read_gene_symbols(path, pd.Index(["a", "b"])).to_dict() == {"a": "TP53 /// MYC"}


def test_public_soft_and_cls_files_agree_with_their_converted_copies(public_expression_directory):
    family = tbio.read_expression(
        public_expression_directory / "GSE781_family.soft.gz", platform="GPL96"
    )
    copy = pd.read_csv(
        public_expression_directory / "kidney_GSE781.tsv.gz", sep="\t", index_col=0
    ).T
    np.testing.assert_allclose(family.loc[copy.index, copy.columns], copy)
    dataset = load_cohort(
        public_expression_directory / "GDS507.soft.gz",
        "disease state",
        platform=public_expression_directory / "GPL97.annot.gz",
    )
    assert dataset.labels.value_counts().to_dict() == {"RCC": 9, "normal": 8}
    assert dataset.genes["200002_at"] == "RPL35"
    labels = tbio.read_samples(public_expression_directory / "Leukemia.cls")["class"]
    assert labels.tolist() == ["ALL"] * 24 + ["AML"] * 24


@pytest.mark.parametrize("labels", ["T N T", "0 1 0", "1 2\n1"])
def test_cls_labels_follow_matrix_order(write_file, labels):
    matrix = write_file("x", MATRIX.replace("s1", "z"))
    cohort = load_cohort(matrix, "state", samples=write_file("y", f"3 2 1\n# T N\n{labels}\n"))
    assert cohort.labels.to_dict() == {"z": "T", "s2": "N", "s3": "T"}


@pytest.mark.parametrize(
    ("matrix", "sheet", "message"),
    [
        (MATRIX, "3 2 1\n# T N\n1 0 1\n", "unclear which of the classes"),
        (MATRIX, "2 2 1\n# T N\n0 1\n", "labels 2 samples, but the matrix has 3"),
        (MATRIX, "3 2 1\n# T N\n0 1\n", "promises 3 samples"),
        (FAMILY, None, "several platforms.*GPL1 .2 samples"),
        (FAMILY[:-10], None, "cut short"),
        (FAMILY[: FAMILY.index("^SAMPLE = GSM3")], None, "cut short.*GSM3"),
        (DATASET[:-25], None, "cut short"),
        ('!Series_title\t"A"\n!Sample_title\t"x', None, "cut short"),
        ("^SERIES = GSE1\n^SAMPLE = GSM1\n!Sample_title = x\n", None, "separate file"),
        ("a\t1\t2\nb\t3\t4\n__no_feature\t5\t6\n", None, "lacks a header"),
        ("#1.2\n1\t2\nNAME\ts1\ts2\na\t1\t2\n", None, "promises 2 samples"),
        ("g\tx\ty\na\t1.200\t2.000\nb\t812\t7.914\nc\t3.100\t5.001\n", None, "or thousands"),
        (MATRIX, 'id\tnote\tstate\ns1\t"5\ta\ns2\t6"\tb\ns3\t7\tb\n', "(?s)quote.*not closed"),
    ],
)
def test_ambiguous_and_truncated_files_are_rejected(write_file, matrix, sheet, message):
    with pytest.raises(tbio.InputError, match=message):
        load_cohort(write_file("x", matrix), "state", samples=sheet and write_file("y", sheet))


@pytest.mark.parametrize(
    ("columns", "ids"),
    [
        (["bam/s1.bam", "bam/s2_Aligned.sortedByCoord.out.bam"], ["s1", "s2"]),
        (["TCGA.A1.01", "X2b"], ["TCGA-A1-01", "2b"]),
        (["007", "100"], ["7", "100"]),
    ],
)
def test_featurecounts_output_and_rewritten_ids_are_matched(write_file, columns, ids):
    counts = (
        f"# Program:featureCounts\nGeneid\tChr\tStart\tEnd\tStrand\tLength\t{columns[0]}\t"
        f"{columns[1]}\na\t1;1\t5;9\t7;11\t+;+\t6\t10\t20\nb\t2\t5\t9\t-\t5\t30\t40\n"
        "c\t3\t5\t9\t-\t5\t0\t1\n"
    )
    sheet = f'id,note,state\n{ids[1]},"two\nlines",N\nextra,,N\n{ids[0]},,T\n'
    cohort = load_cohort(write_file("x", counts), "state", samples=write_file("y", sheet))
    assert cohort.values.loc[columns].to_numpy().tolist() == [[10, 30, 0], [20, 40, 1]]
    assert cohort.labels[columns].tolist() == ["T", "N"]


def test_htseq_sample_id_comes_from_file_name(write_file):
    actual = tbio.read_expression(write_file("s1.counts.txt", "a\t7\nb\t0\n__no_feature\t90\n"))
    assert actual.to_dict("index") == {"s1": {"a": 7, "b": 0}}


@pytest.mark.parametrize(
    "text",
    [
        "s2\ts1\tgene\n2\t1200\ta\n4\t-3\tb\n",
        "state\tb\ta\tsample\nx\t-3\t1200\ts1\nx\t4\t2\ts2\n",
        "sample\ta\tb\ns1\t1200\t-3\ns2\t2\t4\nTotal\t1202\t1\n",
        "gene;s1;s2\na;1.200,0;2\nb;\u22123;4\n",
        "gene,s1,s2\na,1 200,2\nb,-3,4\nSource: GEO, March 2024\n",
        "\tTumours\t\ngene\ts1\ts2\na\t1200\t2\nb\t-3\t4\n",
    ],
)
def test_spreadsheet_layouts_and_number_formats_are_parsed(write_file, text):
    actual = tbio.read_expression(write_file("x", text))
    assert actual.to_dict("index") == {"s1": {"a": 1200, "b": -3}, "s2": {"a": 2, "b": 4}}


@settings(max_examples=12)
@given(st.sampled_from(["csr", "csc", "dense"]), st.sampled_from(["f4", "i8"]), st.integers(0, 99))
def test_anndata_dense_and_sparse_layouts_are_read(tmp_path, layout, kind, seed):
    path = shutil.copy(ANNDATA, tmp_path / "x")
    assert tbio.read_expression(path).loc["001"].to_dict() == {"a": 0, "b": 1.5, "c": 2}
    values = np.random.default_rng(seed).poisson(1, (2, 3)).astype(kind)
    with h5py.File(path, "r+") as store:
        del store["X"]
        write_elem(
            store, "X", values if layout == "dense" else sparse.coo_array(values).asformat(layout)
        )
        write_elem(store, "layers", {"doubled": 2 * values})
    np.testing.assert_array_equal(tbio.read_expression(path, layer="doubled"), 2 * values)
    with pytest.raises(tbio.InputError, match=r"layer=counts.*'doubled'"):
        tbio.read_expression(path, layer="counts")
    cohort = load_cohort(path, "smoker")
    np.testing.assert_array_equal(cohort.values, values)
    assert cohort.genes.tolist() == ["TP53", "KRAS", "MYC"]
    assert tbio.read_samples(path)["tissue"].dropna().to_dict() == {"001": "tumor"}


@pytest.mark.parametrize("late", ["7", "#DIV/0!"])
def test_null_token_below_the_inspected_rows_is_missing(write_file, late):
    values = np.random.default_rng(0).normal(size=(300, 3)).round(3)
    rows = [
        f"g{index},note,{a},{b},{c}\n" + "\n" * (index % 7 == 0)
        for index, (a, b, c) in enumerate(values)
    ]
    text = "".join(["gene,about,s1,s2,s3\n", *rows, f"last,note,1,NA,{late}"])
    last = [1, np.nan, 7 if late == "7" else np.nan]
    np.testing.assert_array_equal(tbio.read_expression(write_file("x", text)).T, [*values, last])


def test_file_name_may_start_with_tilde(write_file, monkeypatch):
    monkeypatch.chdir(write_file("~old copy.tsv", MATRIX).parent)
    assert tbio.read_expression("~old copy.tsv")["a"].tolist() == [1, 2, 3]


def test_dates_map_to_candidate_symbols():
    expected = {
        "2-Sep": ["SEPT2"],
        "Sep-09": ["SEPT9"],
        "15-Sep": ["SEP15"],
        "07. Mrz": ["MARCH7"],
        "2024-12-01": ["DEC1"],
        "9/11/2020": ["SEPT11"],
        "1-Mar": ["MARCH1", "MARC1"],
        "3/9/2020": ["SEPT3", "MARCH9"],
        "2002-09-01": ["SEPT1", "SEPT2"],
    }
    assert find_date_symbols([*expected, "SEPT2", "DEC1", "7892501", "1-Jan", "5.8S"]) == expected


def test_dates_in_a_workbook_are_restored_or_reported(tmp_path):
    days = [datetime.date(2024, *day) for day in ((9, 2), (3, 1), (3, 1), (3, 2))]
    pd.DataFrame({"gene": days, "s1": [1, 2, 3, 4.5]}).to_excel(tmp_path / "x.xlsx", index=False)
    with pytest.warns(UserWarning, match="MARCH1 or MARC1"):
        actual = tbio.read_expression(tmp_path / "x.xlsx")
    assert actual.loc["s1"].to_dict() == {"SEPT2": 1, "2024-03-02": 4.5}


def test_platform_symbols_are_parsed_and_deduplicated(write_file):
    text = (
        "ID\tsymbol\nENSG00000141510\tTP53\nb\t---\nc\tA///B /// A\nd\tNA\ne\tNA\nf\tNA\n"
        "g\tNM_1 // MYC // a title /// NM_2 // MYC // a title\n"
    )
    actual = read_gene_symbols(write_file("x", text), pd.Index(["ENSG00000141510.17", *"bcdefg"]))
    assert actual.to_dict() == {"ENSG00000141510.17": "TP53", "c": "A /// B", "g": "MYC"}


@pytest.mark.parametrize(
    "text",
    [
        "Our genes\nNA\nTP53\nMYC\nKRAS\n",
        "NA, TP53, MYC, KRAS",
        "NA TP53 MYC KRAS\n",
        "NA,TP53,MYC\nKRAS,,\n",
        "sep=,\ngene\nNA\nTP53\n# kinases\nMYC\nKRAS\n",
    ],
)
def test_gene_list_layouts_are_parsed(write_file, text):
    assert read_gene_list(write_file("x", text)).index.tolist() == ["NA", "TP53", "MYC", "KRAS"]


@pytest.mark.parametrize("shape", [(60, 4), (4, 60)])
@pytest.mark.parametrize("note", ["plain", '"a, b"', '5" end', '"say ""x"""', '"two\nlines"'])
def test_parsed_floats_equal_python_floats(write_file, shape, note):
    rng = np.random.default_rng(0)
    forms = rng.choice(["{!r}", "{:.3f}", "{:.8e}", " {:.2f}", '"{:+.1f}"', "NA", ""], shape)
    rows = [
        [f'"r{index}"', note, *map(str.format, row, rng.normal(size=shape[1]).tolist())]
        for index, row in enumerate(forms)
    ]
    header = ["gene", "note", *(f"c{index}" for index in range(shape[1]))]
    path = write_file("x", "\n".join(map(",".join, [header, *rows])))
    expected = pd.read_csv(path, index_col=0, dtype=str)
    actual = read_matrix(inspect_table(path))
    assert actual.row_annotations["note"].tolist() == expected.pop("note").tolist()
    np.testing.assert_array_equal(actual.values, expected.map(float))


@given(
    st.lists(st.sampled_from(["1.5", "-2", "3e-2", "NA", "", " 4"]), min_size=40, max_size=40),
    st.sampled_from(["", "# a comment\n\n", "Source: our data,,,,,\n", "kind,,a,b,c,d\n"]),
    st.sampled_from(["low", '"a, b"', "7"]),
)
def test_wide_table_parser_equals_columnar_parser(write_file, monkeypatch, cells, extra, note):
    rows = [f"s{n},{note if n else 'x'},{','.join(cells[n::10])}\n" for n in range(10)]
    path = write_file("x", "".join(["id,note,a,b,c,d\n", *rows, extra, "last,y,1,2,3,4"]))

    def read_tables(width):
        monkeypatch.setattr(numeric_columns, "MAX_COLUMNAR_WIDTH", width)
        try:
            return [table.to_csv() for table in vars(read_matrix(inspect_table(path))).values()]
        except tbio.InputError as error:
            return str(error)

    assert read_tables(0) == read_tables(100)


def test_annotation_column_with_numeric_first_rows_stays_text(write_file):
    arms = ["01"] * 50 + ["X"] * 60
    rows = "".join(f"g{index}\t{arm}\t{index}\t-nan\t2\n" for index, arm in enumerate(arms))
    actual = read_matrix(inspect_table(write_file("x", "gene\tarm\ta\tb\tc\n" + rows)))
    assert actual.row_annotations["arm"].tolist() == arms
    np.testing.assert_array_equal(actual.values, [[index, np.nan, 2] for index in range(110)])
