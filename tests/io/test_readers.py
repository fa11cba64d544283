"""Every reader, on tables saved in many ways and on damaged ones."""

import csv
import gzip
import io
import re
import sys
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tbio
from tbio.data.cells import parse_numbers
from tbio.io import limits
from tbio.io.cohort_table import read_cohort_table
from tbio.io.fasta import read_sequences
from tbio.io.gene_lists import read_gene_list
from tbio.io.gene_names import read_gene_names
from tbio.io.gene_sets import read_gene_sets
from tbio.io.gene_tables import read_scores
from tbio.io.network import read_network
from tbio.io.ontology import read_ontology
from tbio.io.platform import read_gene_symbols

GENES = ["TP53", "NA", "nan", "2-Sep", "HLA-A"]
RESTORED_GENES = ["TP53", "NA", "nan", "SEPT2", "HLA-A"]
IDS = ["001", "s 2", "é3", "S4", "S5"]
NUMBERS = [0.25, 0.5, 1.0, 0.125, 0.75]


def build_rows(header, *columns):
    return [header, *map(list, zip(*columns, strict=True))]


def read_sheet(path):
    sheet = tbio.read_samples(path)
    return sheet.index.tolist(), sheet["group"].tolist(), parse_numbers(sheet["time"]).tolist()


# Each reader, its input rows and its expected result.
TABLES = {
    "matrix": (
        lambda path: tbio.read_expression(path).loc["001"].to_dict(),
        build_rows(["gene", "001", "s 2", "é3"], GENES, NUMBERS, NUMBERS[::-1], [3] * 5),
        dict(zip(RESTORED_GENES, NUMBERS, strict=True)),
    ),
    "sheet": (
        read_sheet,
        build_rows(["sample", "group", "time"], IDS, "ababa", NUMBERS),
        (IDS, list("ababa"), NUMBERS),
    ),
    "platform": (
        lambda path: read_gene_symbols(path, pd.Index(IDS)).tolist(),
        build_rows(["ID", "title", "Gene Symbol"], IDS, ["a long, long title"] * 5, GENES),
        RESTORED_GENES,
    ),
    "network": (
        lambda path: sorted(read_network(path, directed=True).to_frame().to_numpy().tolist()),
        build_rows(["source", "target", "weight"], GENES, ["MYC"] * 5, NUMBERS),
        sorted([gene, "MYC", weight] for gene, weight in zip(RESTORED_GENES, NUMBERS, strict=True)),
    ),
    "names": (
        lambda path: read_gene_names(path).get_labels(list("12345")),
        build_rows(["entrez_id", "symbol"], range(1, 6), GENES),
        RESTORED_GENES,
    ),
    "list": (
        lambda path: read_gene_list(path).index.tolist(),
        build_rows(["gene"], GENES),
        RESTORED_GENES,
    ),
    "list with columns": (
        lambda path: read_gene_list(path).index.tolist(),
        build_rows(["GeneID", "GeneSymbol", "score"], range(5), GENES, NUMBERS),
        RESTORED_GENES,
    ),
    "cohorts": (
        lambda path: [(entry.name, entry.file) for entry in read_cohort_table(path)],
        build_rows(["name", "file", "phenotype_column"], IDS, ["a (1).tsv"] * 5, ["grade"] * 5),
        [(name, "a (1).tsv") for name in IDS],
    ),
    "scores": (
        lambda path: read_scores([path])["tool"].to_dict(),
        build_rows(["id", "tool"], IDS, NUMBERS),
        dict(zip(IDS, NUMBERS, strict=True)),
    ),
}
# Formats whose layout is fixed, so that only the container and the encoding vary.
FIXED = {
    "gct": (
        lambda path: tbio.read_expression(path)["NA"].tolist(),
        "#1.2\n2\t2\nNAME\tDescription\ts1\ts2\nNA\tna\t1.5\t2\nb\tna\t3\t4\n",
        [1.5, 2],
    ),
    "cls": (
        lambda path: tbio.read_samples(path)["class"].tolist(),
        "3\t2\t1\n#\tALL\tAML\n0\t1\t0\n",
        ["ALL", "AML", "ALL"],
    ),
    "series": (
        lambda path: tbio.read_expression(path)["a"].tolist(),
        "!Series_title\tA\n!Sample_title\tx\ty\n!series_matrix_table_begin\nID_REF\tGSM1\tGSM2\n"
        "a\t1.5\t2\nb\t3\t4\n!series_matrix_table_end\n",
        [1.5, 2],
    ),
    "soft": (
        lambda path: tbio.read_expression(path)["a"].tolist(),
        "^SERIES = GSE1\n^SAMPLE = GSM1\n!Sample_platform_id = GPL1\n!sample_table_begin\n"
        "ID_REF\tVALUE\na\t1.5\nb\t3\n!sample_table_end\n",
        [1.5],
    ),
    "gmt": (
        lambda path: dict(read_gene_sets(path)),
        "A\tfirst\tNA\t2-Sep\tSEPT2\nB\tsecond\tMYC\n",
        {"A": ["NA", "SEPT2"], "B": ["MYC"]},
    ),
    "gaf": (
        lambda path: dict(read_gene_sets(path)),
        "!gaf-version: "
        "2.1\nDB\tP1\tNA\t\tGO:1\tPMID:1\tIDA\t\tP\tn\t\tprotein\ttaxon:1\t2019\tDB\n",
        {"GO:1": ["NA"]},
    ),
    "obo": (
        lambda path: read_ontology(path).ancestors.sum(1).tolist(),
        "[Term]\nid: GO:1\nname: a\n\n[Term]\nid: GO:2\nname: b\nis_a: GO:1 ! a\n",
        [1, 2],
    ),
    "fasta": (
        lambda path: read_sequences(path).to_dict(),
        ">é1 x\nATGC\nAA\n>b\nGGT\n",
        {"é1": "ATGCAA", "b": "GGT"},
    ),
}
FIXED = {
    name: (read, [line.split("\t") for line in text.splitlines()], meant)
    for name, (read, text, meant) in FIXED.items()
}
READERS = TABLES | FIXED
FILE_FORMATS = ("utf-8", "utf-8-sig", "utf-16", "gzip", "xlsx")
LAYOUT_VARIANTS = ("title", "comment", "footer", "total", "gaps", "spaces", "padded", "quoted")


def serialize_rows(rows, form="utf-8", separator="\t", line_end="\n", quoting=csv.QUOTE_MINIMAL):
    binary = io.BytesIO()
    if form == "parquet":
        pd.DataFrame(rows[1:], columns=rows[0]).set_index(rows[0][0]).to_parquet(binary)
    elif form == "xlsx":
        book = openpyxl.Workbook()
        book.active.title, book.active["A1"] = "Read me", "The data are on the next sheet"
        sheet = book.create_sheet("Table 1")
        for row in rows:
            sheet.append(row)
        book.save(dated := io.BytesIO())
        # Without its times of writing, a workbook is the same in every run.
        with zipfile.ZipFile(dated) as parts, zipfile.ZipFile(binary, "w") as undated:
            for name in parts.namelist():
                part = re.sub(rb"\d{4}-[\d-]+T[\d:]+Z", b"2024-01-01T00:00:00Z", parts.read(name))
                undated.writestr(zipfile.ZipInfo(name), part, zipfile.ZIP_DEFLATED)
    else:
        decimal_separator = "," if separator == ";" else "."
        text = io.StringIO()
        csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(
            [str(c).replace(".", decimal_separator) if isinstance(c, float) else c for c in row]
            for row in rows
        )
        data = text.getvalue().encode("utf-8" if form == "gzip" else form)
        return gzip.compress(data, mtime=0) if form == "gzip" else data
    return binary.getvalue()


@pytest.mark.parametrize("reader", TABLES)
@settings(max_examples=25)
@given(
    form=st.sampled_from(FILE_FORMATS),
    separator=st.sampled_from("\t,;"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quirks=st.sets(st.sampled_from(LAYOUT_VARIANTS)),
)
def test_table_is_invariant_to_file_dialect(write_file, reader, form, separator, line_end, quirks):
    read, rows, expected = TABLES[reader]
    if "total" in quirks:
        rows = [*rows, ["Total", *(2.5 if isinstance(cell, float) else "" for cell in rows[1][1:])]]
    if "spaces" in quirks:
        rows = [[f" {cell} " if isinstance(cell, str) else cell for cell in row] for row in rows]
    if "gaps" in quirks:
        rows = [[*row, ""] for row in rows]
        rows[2:2] = [[], [""] * len(rows[0])]
    width = len(rows[0])
    preamble = [["Supplementary table 1"], []] * ("title" in quirks)
    preamble += [["# made by a script"]] * ("comment" in quirks)
    rows = [*preamble, *rows, *[[], ["Source: our own data, 2024"]] * ("footer" in quirks)]
    if "padded" in quirks:
        rows = [[*row, *[""] * (width - len(row))] for row in rows]
    quoting = csv.QUOTE_ALL if "quoted" in quirks else csv.QUOTE_MINIMAL
    assert (
        read(write_file("a [é], ~1", serialize_rows(rows, form, separator, line_end, quoting)))
        == expected
    )


@pytest.mark.parametrize("reader", TABLES)
def test_every_table_reader_accepts_parquet(write_file, reader):
    read, rows, expected = TABLES[reader]
    assert read(write_file("x", serialize_rows(rows, "parquet"))) == expected


@pytest.mark.parametrize("reader", FIXED)
@given(form=st.sampled_from(FILE_FORMATS), line_end=st.sampled_from(["\n", "\r\n", "\r"]))
def test_fixed_format_is_invariant_to_container_and_encoding(write_file, reader, form, line_end):
    read, rows, expected = FIXED[reader]
    path = write_file("x", serialize_rows(rows, form, line_end=line_end))
    if form == "xlsx" and reader in ("soft", "obo", "fasta"):
        with pytest.raises(tbio.InputError, match="is a workbook, but this format is text"):
            read(path)
    else:
        assert read(path) == expected


@pytest.mark.parametrize(("form", "separator"), [("xlsx", ""), ("utf-8", ";"), ("utf-8", " ")])
def test_sequences_are_read_from_two_columns(write_file, form, separator):
    rows = [["gene", "sequence"], ["TP53", "ATGGAGGAGCCG"], ["EGFR", "atgcgacccucc"]]
    actual = read_sequences(write_file("x", serialize_rows(rows, form, separator)))
    assert actual.to_dict() == {"TP53": "ATGGAGGAGCCG", "EGFR": "ATGCGACCCTCC"}


@pytest.mark.parametrize("reader", ["matrix", "gmt"])
def test_plain_text_named_gz_is_read_by_its_content(write_file, reader):
    read, rows, expected = READERS[reader]
    assert read(write_file("x.gz", serialize_rows(rows))) == expected


def test_repeated_total_is_a_category_and_keeps_its_rows(write_file):
    path = write_file("x", "fraction,sample\ntotal,s1\nnuclear,s2\ntotal,s3\n")
    assert tbio.read_samples(path).index.tolist() == ["s1", "s2", "s3"]


def test_sheet_numbers_are_parsed_with_decimal_commas_and_formula_errors(write_file):
    path = write_file("x", "sample;size\ns1;#DIV/0!\ns2;1,5\ns3;2\n")
    assert tbio.read_samples(path)["size"].dropna().to_dict() == {"s2": 1.5, "s3": 2}


def corrupt_bytes(content, data):
    start = data.draw(st.integers(0, len(content)))
    corruption = data.draw(
        st.binary(max_size=4) | st.text('\t\n,;"#!^> ', max_size=4).map(str.encode)
    )
    return (
        content[:start]
        + corruption
        + content[start + data.draw(st.sampled_from([0, 1, 4, 30, 10**6])) :]
    )


def read_or_get_error(read, path):
    try:
        return repr(read(path))
    except tbio.InputError as error:
        return str(error)


UNWRAPPED_READERS = {
    **dict.fromkeys(["matrix", "gct", "series", "soft"], tbio.read_expression),
    **dict.fromkeys(["sheet", "cls"], tbio.read_samples),
    "scores": lambda path: read_scores([path]),
}


@pytest.mark.filterwarnings("ignore:.*made dates")
@pytest.mark.parametrize("reader", READERS)
@given(data=st.data())
def test_corrupted_file_is_parsed_or_raises_input_error(write_file, reader, data):
    read, rows, _ = READERS[reader]
    forms = ["utf-8"] * 4 + ["utf-16", "gzip", "xlsx"] + ["parquet"] * (reader in TABLES)
    path = write_file(
        "x", corrupt_bytes(serialize_rows(rows, data.draw(st.sampled_from(forms))), data)
    )
    assert read_or_get_error(UNWRAPPED_READERS.get(reader, read), path)


ANNDATA = Path(__file__).parent / "files" / "anndata-0.12.h5ad"


@given(data=st.data())
def test_truncated_anndata_file_is_rejected(write_file, data):
    content = ANNDATA.read_bytes()
    with pytest.raises(tbio.InputError, match="cut short"):
        tbio.read_expression(
            write_file("x", content[: data.draw(st.integers(8, len(content) - 1))])
        )


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    ("filler", "limit", "message"),
    [
        (b"A", "MAX_LINE_BYTES", "bytes in a line"),
        (b"\n", "MAX_LINES", "lines"),
        (b" " * 99 + b"\n", "RATIO_EXEMPT_BYTES", "250 times its size"),
        (b" " * 99 + b"\n", "MAX_BYTES", "once unpacked"),
    ],
    ids=["line", "lines", "expansion", "bytes"],
)
def test_oversized_input_is_rejected(write_file, monkeypatch, reader, filler, limit, message):
    read, rows, _ = READERS[reader]
    monkeypatch.setattr(limits, limit, 100_000)
    path = write_file(
        "x", gzip.compress(serialize_rows(rows) + filler * (2_000_000 // len(filler)))
    )
    with pytest.raises(tbio.InputError, match=f"limit of .*{message}"):
        read(path)


@pytest.mark.parametrize(
    ("reader", "form", "limit", "message"),
    [
        ("matrix", "utf-8", "MAX_CELLS", "cells"),
        ("matrix", "utf-8", "MAX_COLUMNS", "columns"),
        ("matrix", "parquet", "MAX_CELLS", "cells"),
        ("sheet", "xlsx", "MAX_WORKBOOK_CELLS", "cells in a sheet"),
        ("soft", "utf-8", "MAX_CELLS", "cells"),
        ("series", "utf-8", "MAX_LINES_ABOVE_HEADER", "lines above the header"),
        ("fasta", "utf-8", "MAX_SEQUENCES", "sequences"),
    ],
)
def test_count_limits_are_enforced(write_file, monkeypatch, reader, form, limit, message):
    read, rows, _ = READERS[reader]
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(tbio.InputError, match=f"limit of 1 {message}"):
        read(write_file("x", serialize_rows(rows, form)))


def test_workbook_above_compression_ratio_is_rejected(write_file, monkeypatch):
    monkeypatch.setattr(limits, "RATIO_EXEMPT_BYTES", 0)
    path = write_file("x.xlsx", serialize_rows([["gene"], ["TP53"]], "xlsx"))
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings2.xml", b" " * 5_000_000)
    with pytest.raises(tbio.InputError, match="250 times its size"):
        read_gene_list(path)


def test_merged_cell_fills_all_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in ([], ["", "id", "group"], ["", "s1", "a"], ["", "s2"], ["", "s3", "b"]):
        book.active.append(row)
    book.active.merge_cells("C3:C4")
    book.save(tmp_path / "x.xlsx")
    assert tbio.read_samples(tmp_path / "x.xlsx")["group"].tolist() == ["a", "a", "b"]


def test_missing_optional_dependency_is_reported(write_file, monkeypatch):
    for module in ("python_calamine", "h5py", "anndata"):
        monkeypatch.setitem(sys.modules, module, None)
    for path, extra in (
        (write_file("x", serialize_rows([["a"]], "xlsx")), "xlsx"),
        (ANNDATA, "h5ad"),
    ):
        with pytest.raises(tbio.InputError, match=rf"pip install '.\[{extra}\]'"):
            tbio.read_expression(path)
