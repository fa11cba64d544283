import pandas as pd
import pytest

import tbio
from tbio.io.cohort_table import read_cohort_table

SHEET = """id,tissue,stage,size,days,status
s1,tumor,II,1.5,10,dead
s2,normal,I,0.5,30,alive
s3,tumor,III,2.5,5,dead
s4,blood,I,NA,40,alive
"""
HEADER = "name,file,samples_file,phenotype_column"


@pytest.fixture
def read_single_cohort(write_file):
    write_file("x.tsv", "gene\ts4\ts3\ts2\ts1\nA\t1\t2\t3\t4\nB\t5\t6\t7\t9\n")
    write_file("sheet.csv", SHEET)

    def read_cohort(phenotype, prefer_survival=False, **columns):
        row = ",".join(["c", "x.tsv", "sheet.csv", phenotype, *columns.values()])
        path = write_file("cohorts.csv", ",".join([HEADER, *columns]) + f"\n{row}\n")
        (cohort,) = tbio.read_cohorts(path, prefer_survival=prefer_survival)
        return cohort

    return read_cohort


def test_binary_numeric_and_ordinal_phenotypes_are_parsed(read_single_cohort):
    binary_cohort = read_single_cohort("tissue", positive_label="Tumor", negative_label="normal")
    assert binary_cohort.phenotype.to_dict() == {"s1": "tumor", "s2": "normal", "s3": "tumor"}
    assert binary_cohort.values.A.tolist() == [4, 3, 2]
    assert read_single_cohort("size").phenotype.to_dict() == {"s1": 1.5, "s2": 0.5, "s3": 2.5}
    assert read_single_cohort("stage", levels="i < II < III").phenotype.tolist() == [1, 0, 2, 0]


@pytest.mark.parametrize(
    ("phenotype", "time", "prefer"),
    [
        ("days", "days", False),
        ("days", "", False),
        ("status", "days", False),
        ("", "days", False),
        ("size", "days", True),
    ],
)
def test_survival_outcome_is_selected_by_columns(read_single_cohort, phenotype, time, prefer):
    cohort = read_single_cohort(phenotype, prefer, time_column=time, event_column="status")
    assert (cohort.phenotype["s3"], cohort.events["s3"], cohort.events["s4"]) == (5, 1, 0)


def test_survival_columns_do_not_override_phenotype(read_single_cohort):
    survival = {"time_column": "days", "event_column": "status"}
    assert read_single_cohort("size", **survival).events is None
    assert read_single_cohort("status", positive_label="dead", **survival).events is None


@pytest.mark.parametrize(
    ("phenotype", "columns", "reason"),
    [
        ("tissue", {}, "Name two as positive_label"),
        ("tisue", {}, "no column 'tisue' for phenotype_column. Did you mean 'tissue'"),
        ("stage", {"levels": "I|IV"}, "no value 'IV'"),
        ("days", {"time_column": "days"}, "an event_column"),
    ],
)
def test_unreadable_cohort_is_skipped_with_warning(read_single_cohort, phenotype, columns, reason):
    with pytest.warns(match=f"Left out c: .*{reason}"), pytest.raises(ValueError, match="unpack"):
        read_single_cohort(phenotype, **columns)


def test_spreadsheet_export_equals_clean_table(write_file):
    clean = pd.DataFrame({"name": ["a", "b"], "file": "x.tsv", "phenotype_column": "y"})
    expected = read_cohort_table(
        write_file("a.csv", clean.assign(cancer_type="Lung").to_csv(index=False))
    )
    spreadsheet_text = "My cohorts;;;;\r\nName;File;Phenotype column;Cancer Type;Notes\r\n"
    spreadsheet_text += "a ;x.tsv;y;Lung;\r\n;;;;\r\nb;x.tsv;y;lung;ask\r\n"
    assert read_cohort_table(write_file("b.csv", "\ufeff" + spreadsheet_text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,file\na,x.tsv\n", "no column 'phenotype_column'"),
        (f"{HEADER}\n,x,s,y\na,x,s,y\n", "no name"),
    ],
)
def test_invalid_table_is_rejected(write_file, text, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.read_cohorts(write_file("cohorts.csv", text))


def test_feature_columns_list_several_names(read_single_cohort):
    cohort = read_single_cohort("size", keep_features="A | B", exclude_features="[C]")
    assert (cohort.keep_features, cohort.exclude_features) == (["A", "B"], ["C"])
