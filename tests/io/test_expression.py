import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tbio

GENES = ["TP53", "NA", "nan", "HLA-A", "A /// B", "007", "C1orf1, x"]
SAMPLES = ["001", "s 2", "S3", "é4"]
SERIES = (
    '!Series_title\t"A study"\n\n'
    '!Sample_title\t"one"\t"two"\n'
    '!Sample_characteristics_ch1\t"age: 50"\t"Tissue: normal"\n'
    '!Sample_characteristics_ch1\t"tissue: tumor"\t""\n'
    '!series_matrix_table_begin\n"ID_REF"\t"GSM1"\t"GSM2"\n'
    '"a"\t1.5\tnull\n"b"\t2\t3\n!series_matrix_table_end\n'
)


@given(
    separator=st.sampled_from("\t,;"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    missing=st.sampled_from(["NA", "", "NaN", "#N/A"]),
    quirks=st.sets(
        st.sampled_from(
            [
                "transposed",
                "title",
                "comment",
                "r",
                "bom",
                "gzip",
                "gaps",
                "spaces",
                "notes",
                "comma",
            ]
        )
    ),
)
def test_matrix_is_invariant_to_file_dialect(
    write_file, separator, quoting, line_end, missing, quirks
):
    values = np.random.default_rng(0).normal(size=(len(GENES), len(SAMPLES))).round(4)
    values[2, 1] = np.nan
    decimal_separator = "," if "comma" in quirks else "."
    cells = [
        [missing if np.isnan(v) else str(v).replace(".", decimal_separator) for v in row]
        for row in values
    ]
    rows = [["gene", *SAMPLES], *([gene, *row] for gene, row in zip(GENES, cells, strict=True))]
    if "transposed" in quirks:
        rows = [list(column) for column in zip(*rows, strict=True)]
        rows[0][0] = "sample"
    if "notes" in quirks:
        rows = [[row[0], "remark", *row[1:]] for row in rows]
    if "spaces" in quirks:
        rows = [[f" {cell} " for cell in row] for row in rows]
    if "gaps" in quirks:
        rows = [["", *row, ""] for row in rows]
        rows[2:2] = [[], [""] * len(rows[0])]
    elif "r" in quirks and "transposed" not in quirks:
        rows[0] = rows[0][1:]
    rows[:0] = [["Table 1: expression"], []] * ("title" in quirks) + [["# made by a script"]] * (
        "comment" in quirks
    )
    text = io.StringIO()
    csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_end).writerows(rows)
    data = text.getvalue().encode("utf-8-sig" if "bom" in quirks else "utf-8")
    actual = tbio.read_expression(
        write_file("x.txt", gzip.compress(data) if "gzip" in quirks else data)
    )
    assert (actual.index.tolist(), actual.columns.tolist()) == (SAMPLES, GENES)
    np.testing.assert_array_equal(actual, values.T)


@pytest.mark.parametrize(
    "text",
    [
        "#1.2\r\n2\t2\r\nNAME\tDescription\tGSM1\tGSM2\r\na\t7\t1.5\t\r\nb\tna\t2\t3\r\n",
        "#1.3\n2\t2\t1\t1\nid\tchr\tGSM1\tGSM2\nage\tna\t50\t60\na\t7\t1.5\tNA\nb\t8\t2\t3\n",
        SERIES,
        "#gene\tGSM1\tGSM2\na\t1.5\t-inf\nb\t2\t3\n",
        "GSM1,gene,GSM2\n1.5,a,\n2,b,3\n3.5,Total,3\n",
        ",gene,GSM1,GSM2\n0,a,1.5,\n1,b,2,3\n",
        "gene\tLength\tGSM1\tGSM2\na\t900\t1\tNA\nb\t80\t2\t3\na\t900\t2\tNA\n",
        '"GSM1" "GSM2"\n"a" 1.5 NA\n"b" 2 3\n',
    ],
)
def test_supported_formats_give_the_same_matrix(write_file, text):
    expected = pd.DataFrame({"a": [1.5, np.nan], "b": [2.0, 3.0]}, index=["GSM1", "GSM2"])
    pd.testing.assert_frame_equal(
        tbio.read_expression(write_file("x", text)), expected, check_names=False
    )


def test_series_characteristics_are_parsed_by_key(write_file):
    samples = tbio.read_samples(write_file("x", SERIES))
    assert samples.iloc[:, 1].to_dict() == {"GSM1": "tumor", "GSM2": "normal"}
    assert samples.age["GSM1"] == 50


def test_thousands_separators_are_parsed(write_file):
    actual = tbio.read_expression(write_file("x", 'gene,s1,s2\na,"1,234.5",2\nb,"2,000",3\n'))
    assert actual.loc["s1"].tolist() == [1234.5, 2000]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gene\ts1\ts2\na\t1\t2\nb\tlow\t3\nc\t4\t5\n", "'low'.*row 'b' and column 's1'"),
        ("gene\ts1\ts2\na\t1\t2\nb\t3\nc\t4\t5\n", "has 2 cells, but the header has 3"),
        ("gene\ts1\ts1\na\t1\t2\nb\t3\t4\n", "more than one sample called 's1'"),
        ("gene\ts1\ts2\na\t1,234\t2\nb\t3\t4\n", "decimals or thousands"),
        ("a\t1.5\t2.5\nb\t3.5\t4.5\n", "lacks a header"),
        ("s1\ts2\n1.5\t2.5\n3.5\t4.5\n", "lacks a first column"),
        ("gene\ts1\n", "no rows"),
        ("", "no table"),
        ("gene\ts1\na\tx\nb\ty\n", "no numbers"),
        (b"gene\ts1\n\0\1\t1\n", "not text"),
        (b"%PDF-1.7\n", "is a PDF document"),
        (b"\x89PNG\r\n", "is a picture"),
        (gzip.compress(b"gene\ts1\n" + b"a\t1\n" * 999)[:-20], "cut short"),
        (SERIES[: SERIES.index('"b"')], "cut short"),
        (SERIES.replace('"a"\t1.5\tnull\n"b"\t2\t3\n', ""), "separate file"),
        ("#1.2\n3\t1\nNAME\tDescription\ts1\na\tna\t1\n", "promises 3 rows"),
    ],
)
def test_invalid_file_error_names_file_and_cause(write_file, text, message):
    with pytest.raises(tbio.InputError, match=f"bad.txt.*{message}"):
        tbio.read_expression(write_file("bad.txt", text))


@given(st.sampled_from([SERIES, "gene,s1,s2\na,1.5,2\nb,3,4\nc,5,6\n"]), st.data())
def test_corrupted_file_is_parsed_or_raises_input_error(write_file, text, data):
    start = data.draw(st.integers(0, len(text)))
    corruption = data.draw(st.binary(max_size=4) | st.text('\t\n,;"#!', max_size=4).map(str.encode))
    path = write_file(
        "x",
        text[:start].encode() + corruption + text[start + data.draw(st.integers(0, 30)) :].encode(),
    )
    try:
        outcome = tbio.read_expression(path).to_numpy().dtype
    except tbio.InputError as error:
        outcome = str(error)
    assert outcome == np.float64 or str(path) in outcome
