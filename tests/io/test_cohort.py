import pandas as pd
import pytest

import tbio
from tbio.io.cohort import load_cohort

MATRIX = "probe\t01\t02\t03\t04\na\t1\t2\t3\t4\nb\t5\t6\t7\t8\n"
LABELS = {"01": "tumor", "02": "normal", "03": "tumor", "04": "normal"}
SHEET = "sample,class\n01,tumor\n02,normal\n03,tumor\n04,normal\n"


@pytest.mark.parametrize(
    ("matrix", "sheet"),
    [
        (
            MATRIX,
            "Our patients, 2020\n\nCLASS ;id\nnormal;04\n "
            "tumor;03\nnormal;99\nnormal;02\ntumor;01\n",
        ),
        (
            MATRIX,
            "sample,class\n01,tumor\n02,normal\n03,tumor\n04,Normal. \n05,normal\n05,normal\n",
        ),
        (MATRIX, '"class"\n"01"\t"tumor"\n"02"\t"normal"\n"03"\t"tumor"\n"04"\t"normal"\n'),
        ("x\ta\tb\n04\t4\t8\n03\t3\t7\n02\t2\t6\n01\t1\t5\n", SHEET),
        ("x\ta\tclass\tb\n01\t1\t1\t5\n02\t2\t0\t6\n03\t3\t1\t7\n04\t4\t0\t8\n", SHEET),
        (
            "x\ta\tClass\tb\n01\t1\ttumor\t5\n02\t2\tnormal\t6\n03\t3\ttumor\t7\n04\t4\tnormal\t8\n",
            None,
        ),
        (MATRIX + "class\ttumor\tnormal\ttumor\tnormal\n", None),
    ],
)
def test_labels_join_by_id_and_are_excluded_from_features(write_file, matrix, sheet):
    cohort = load_cohort(write_file("x", matrix), "class", samples=sheet and write_file("s", sheet))
    assert cohort.labels.str.lower().to_dict() == LABELS
    assert cohort.labels.nunique() == 2
    assert cohort.values.to_dict("list") == {"a": [1, 2, 3, 4], "b": [5, 6, 7, 8]}


@pytest.mark.parametrize(
    ("contrast", "labels", "positive"),
    [
        ({}, ["1", "2", "3"], None),
        ({"positive_label": "3", "negative_label": "1.0"}, ["1", "3"], "3"),
        ({"positive_label": "3"}, ["other", "other", "3"], "3"),
        ({"negative_label": "1"}, ["1", "other", "other"], "other"),
    ],
)
def test_contrast_selects_and_merges_classes(write_file, contrast, labels, positive):
    sheet = write_file("s", "sample,grade\n01,1\n02,2\n03,3\n04,NA\n")
    cohort = load_cohort(write_file("x", MATRIX), "grade", samples=sheet, **contrast)
    assert (cohort.labels.tolist(), cohort.positive_label) == (labels, positive)


def test_platform_table_maps_probes_to_symbols(write_file):
    platform = write_file(
        "p", "#ID = probe\nID\tGene title\tGene symbol\na\tx\tA///B\na\tx\tC\nb\ty\t---\n"
    )
    cohort = load_cohort(
        write_file("x", MATRIX), "class", samples=write_file("s", SHEET), platform=platform
    )
    assert cohort.genes.to_dict() == {"a": "A /// B /// C"}


@pytest.mark.parametrize(
    ("sheet", "settings", "message"),
    [
        (SHEET.replace("class", "klass"), {}, "no column 'class'.*Did you mean 'klass'"),
        (SHEET.replace("normal", "tumor"), {}, "only one class"),
        (SHEET.replace("0", "GSM"), {}, "no sample ids in common"),
        (SHEET + "01,normal\n", {}, "differing rows for '01'"),
        (SHEET, {"positive_label": "tumour"}, "no value 'tumour'"),
        ("sample,class,who\n01,a,p\n02,b,\n", {"patient": "who"}, "'who' is empty for '02'"),
    ],
)
def test_invalid_sheet_error_names_file_and_cause(write_file, sheet, settings, message):
    with pytest.raises(tbio.InputError, match=f"sheet.csv.*{message}"):
        load_cohort(
            write_file("x", MATRIX), "class", samples=write_file("sheet.csv", sheet), **settings
        )


def test_non_numeric_sample_is_rejected(write_file):
    matrix = write_file("x", "probe\t01\t02\t03\t04\na\t1\tfailed\t3\t4\nb\t5\tfailed\t7\t8\n")
    with pytest.raises(tbio.InputError, match="sample '02' holds text"):
        load_cohort(matrix, "class", samples=write_file("s", SHEET))


def test_read_samples_keeps_ids_as_text(write_file):
    samples = tbio.read_samples(write_file("s", "sample,patient,age\n01,035,50\n02,35,61.5\n"))
    assert samples.to_dict() == {
        "patient": {"01": "035", "02": "35"},
        "age": {"01": 50, "02": 61.5},
    }


def test_public_files_match_pandas(public_expression_directory):
    for name, skipped in (
        ("bladder_GSE1827.tsv.gz", 0),
        ("GSE14520-GPL571_series_matrix.txt.gz", 78),
    ):
        expected = pd.read_csv(
            public_expression_directory / name, sep="\t", index_col=0, skiprows=skipped, comment="!"
        )
        pd.testing.assert_frame_equal(
            tbio.read_expression(public_expression_directory / name), expected.T, check_names=False
        )
