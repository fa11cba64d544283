"""Labels, patients and row order mean what the user meant."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

import tbio
from tbio.data.classes import encode_classes, infer_positive_index
from tbio.data.cohort import prepare_cohort
from tbio.data.patients import infer_patients
from tbio.data.sample_columns import align_batches
from tbio.errors import InputError
from tbio.io.cohort import load_cohort
from tbio.studies.prognosis import FollowUp

IDS = [f"S{index:02}" for index in range(24)]
BARCODES = [f"TCGA-ZZ-{1000 + index // 2}-0{1 + index % 2 * 5}A" for index in range(24)]
LABELS = ["normal", "normal", "tumor", "tumor"] * 6
PATIENTS = np.arange(24) // 2


def make_cohort(ids=IDS):
    values = np.random.default_rng(0).normal(8, 1, (24, 12))
    y = pd.Series(LABELS, ids, name="group")
    values[:, 0] += (y == "tumor") * 2
    return pd.DataFrame(values, ids).add_prefix("G"), y


def prepare_log_cohort(X, y, **overrides):
    defaults = dict.fromkeys(["groups", "tissues", "genes", "positive_label"])
    return prepare_cohort(X, y, scale="log", **defaults | overrides)


def load_files(directory, columns, label="group", ids=IDS, **options):
    X, y = make_cohort(ids)
    X.T.to_csv(directory / "matrix.csv", index_label="gene")
    y.to_frame().assign(**columns).to_csv(directory / "samples.csv", index_label="sample")
    return load_cohort(
        directory / "matrix.csv", label, samples=directory / "samples.csv", **options
    )


@pytest.mark.parametrize(
    "pair",
    [
        *("Solid Tissue Normal|Primary Tumor", "non-cancer|cancer", "remission|relapse"),
        *("wild type|mutant", "wild-type|KRAS G12D", "WT|KO", "living|deceased", "ER-|ER+"),
        *("normal tissue|HCC", "nontumor|HCC", "NonTumor|Tumor", "tumor-adjacent|tumor"),
        *("no recurrence|recurrence", "norecurrence|deceased", "tumor free|With Tumor"),
        *("unmethylated|methylated", "never smoker|current smoker", "survivor|non-survivor"),
        *("normal|abnormal", "normal|low grade", "low grade tumor|high grade tumor", "9|10"),
        *("remission|no remission", "luminal|triple negative", "non-responder|Responder"),
        *("Primary Tumor|Metastatic", "para-cancer|cancer", "False|True", "N|Y", "-|+"),
        *("superficial|invasive", "non-invasive|invasive", "untreated|drug", "control|case"),
        *("HER2-negative|HER2-positive", "non-TNBC|TNBC", "without metastasis|metastasis"),
    ],
)
def test_class_names_decide_the_positive_class(pair):
    negative, positive = pair.split("|")
    classes, codes = encode_classes(np.array([positive, negative, positive]))
    assert classes.tolist() == [negative, positive]
    assert codes.tolist() == [1, 0, 1]
    assert infer_positive_index([positive, negative]) == 0


def test_sorted_order_without_evidence_is_reported():
    X, y = make_cohort()
    prepared = prepare_log_cohort(X, y.map({"normal": "AML", "tumor": "ALL"}))
    assert prepared.classes.tolist() == ["ALL", "AML"]
    assert not prepared.is_positive_known
    assert any("sorted order" in note for note in prepared.notes)


def test_paired_survival_needs_a_known_positive_class(tmp_path):
    columns = {"group": ["a", "b"] * 12, "patient": PATIENTS, "days": PATIENTS + 1, "dead": 1}
    with pytest.raises(InputError, match=r"Set `positive_label`"):
        load_files(tmp_path, columns, time="days", event="dead")
    assert load_files(tmp_path, columns, time="days", event="dead", positive_label="a")


def test_paired_survival_omits_normal_tissue_among_three_classes():
    known = pd.DataFrame({"time": [1.0, 2.0], "event": [1.0, 1.0]})
    classes = ["Metastatic", "Primary Tumor", "Solid Tissue Normal"]
    follow_up = FollowUp.from_survival(
        known, np.array([0, 0, 1, 1]), np.array([0, 2, 1, 2]), torch.device("cpu"), classes
    )
    assert follow_up.rows.tolist() == [0, 2]


@pytest.mark.parametrize("unknown", ["[Not Available]", "[Discrepancy]", "Unknown", "not reported"])
def test_unknown_labels_are_not_a_class(tmp_path, unknown):
    labels = [*LABELS[:20], *[unknown] * 4]
    for options in ({}, {"positive_label": "tumor"}):
        assert load_files(tmp_path, {"group": labels}, **options).labels.tolist() == LABELS[:20]
    named = load_files(tmp_path, {"group": labels}, positive_label=unknown)
    assert (named.labels == unknown).sum() == 4
    with pytest.raises(InputError, match="missing label"):
        prepare_log_cohort(make_cohort()[0], labels)


def test_single_class_loads_only_on_request(tmp_path):
    with pytest.raises(InputError, match="only one class"):
        load_files(tmp_path, {"group": "tumor"})
    assert len(load_files(tmp_path, {"group": "tumor"}, allow_single_class=True).labels) == 24


def test_barcodes_group_samples_unless_declared_independent(tmp_path):
    X, y = make_cohort(BARCODES)
    assert prepare_log_cohort(X, y).patients.tolist() == PATIENTS.tolist()
    assert not prepare_log_cohort(X, y, groups="none").is_grouped
    assert load_files(tmp_path, {}, ids=BARCODES).patients.nunique() == 12
    independent = load_files(tmp_path, {}, ids=BARCODES, patient="none")
    assert not prepare_log_cohort(X, y, groups=independent.patients).is_grouped


@pytest.mark.parametrize(
    "heading",
    ["patient", "Patient ID", "subjectID", "donor", "case_submitter_id", "patient id:ch1"],
)
def test_patient_column_is_inferred(heading):
    patients, (note,) = infer_patients(pd.DataFrame({heading: PATIENTS, "age": PATIENTS % 5}, IDS))
    assert pd.factorize(patients)[0].tolist() == PATIENTS.tolist()
    assert heading in note


def test_phenotypes_are_not_taken_for_patients():
    columns = dict.fromkeys(["patient age", "age of patient", "pT", "donor_sex"], PATIENTS)
    assert infer_patients(pd.DataFrame(columns | {"case": LABELS, "subject": IDS}))[0] is None


def test_conflicting_patient_columns_are_rejected(tmp_path):
    assert load_files(tmp_path, {"patient": PATIENTS, "donor": -PATIENTS}).patients.nunique() == 12
    with pytest.raises(InputError, match=r"'patient' and column 'donor'.*`groups=.none.`"):
        load_files(tmp_path, {"patient": PATIENTS, "donor": PATIENTS // 2})


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.permutations(range(24)), st.booleans())
def test_design_is_independent_of_row_order(order, is_array):
    X, y = make_cohort()
    X, y = X.reset_index(drop=True) if is_array else X, y.reset_index(drop=True) if is_array else y
    patients = pd.Series(PATIENTS, X.index)
    expected = prepare_log_cohort(X, y, groups=patients.astype(str))
    X, y, patients = X.iloc[order], y.iloc[order], patients.iloc[order]
    actual = prepare_log_cohort(X.to_numpy() if is_array else X, y, groups=patients)
    np.testing.assert_array_equal(actual.values, expected.values)
    assert actual.y.tolist() == expected.y.tolist()
    assert actual.patients.tolist() == expected.patients.tolist()
    assert (
        align_batches(y, actual.samples, actual.row_of_sample).tolist()
        == actual.classes[actual.y].tolist()
    )


def test_python_and_file_readers_give_one_result(tmp_path):
    cohort = load_files(tmp_path, {"patient": PATIENTS})
    X = tbio.read_expression(tmp_path / "matrix.csv").iloc[::-1]
    sheet = tbio.read_samples(tmp_path / "samples.csv")
    options = {"folds": 3, "max_features": 3, "random_draws": 1}
    expected = tbio.find_signature(cohort.values, cohort.labels, groups=cohort.patients, **options)
    actual = tbio.find_signature(X, sheet["group"], groups=sheet["patient"], **options)
    pd.testing.assert_frame_equal(actual.predictions, expected.predictions)
    X.iloc[0, 0] = -1
    assert X.iloc[0, 0] == -1


@pytest.mark.parametrize("estimator", [tbio.Filter(), tbio.SVM(), tbio.NetRank("coexpression")])
def test_estimators_reject_a_reordered_series(estimator):
    X, y = make_cohort()
    with pytest.raises(InputError, match=r"y\.loc\[X\.index\]"):
        estimator.fit(X, y.iloc[::-1])


def test_ifs_curve_aligns_by_id_and_respects_groups():
    X, y = make_cohort()
    splits = list(StratifiedGroupKFold(5).split(X, y, PATIENTS))
    expected = tbio.ifs_curve(tbio.KNN(), X, y, splits, sizes=[2, 12])
    actual = tbio.ifs_curve(tbio.KNN(), X, y.iloc[::-1], groups=PATIENTS, sizes=[2, 12])
    pd.testing.assert_frame_equal(actual, expected)
    splits = list(StratifiedKFold(5).split(X, y))
    with pytest.raises(InputError, match="both sides"):
        tbio.ifs_curve(tbio.KNN(), X, y, splits, groups=PATIENTS)


def test_netrank_reads_class_codes_as_classes():
    X, codes = make_cohort()[0], np.arange(24) % 3
    X["G5"] += (codes == 1) * 6

    def compute_scores(y):
        return tbio.NetRank("coexpression", damping=0, neighbours=3).fit(X, y).scores_

    np.testing.assert_allclose(compute_scores(codes), compute_scores(np.array(list("abc"))[codes]))
    assert compute_scores(codes).argmax() == 5
    assert compute_scores(pd.Categorical(codes, ordered=True)).argmax() != 5


def test_event_flag_as_label_needs_a_horizon(tmp_path):
    columns = {"days": np.arange(1, 25), "dead": [1, 0] * 12, "status": ["d", "a"] * 12}
    survival = {"time": "days", "event": "dead"}
    for label in ("dead", "status"):
        with pytest.raises(InputError, match=r"11 samples.*`horizon"):
            load_files(tmp_path, columns, label, **survival)
    for label in ("status", None):
        cohort = load_files(tmp_path, columns, label, horizon=10, **survival)
        assert cohort.labels.index.tolist() == IDS[:9:2] + IDS[9:]
        assert (cohort.labels == cohort.positive_label).tolist() == [True] * 5 + [False] * 15
    with pytest.raises(InputError, match="another phenotype"):
        load_files(tmp_path, columns, "group", horizon=10, **survival)
    with pytest.raises(InputError, match="1 to 24"):
        load_files(tmp_path, columns, None, horizon=99, **survival)


def test_event_flag_is_accepted_with_complete_follow_up(tmp_path):
    columns = {"days": np.arange(1, 25), "dead": [1] * 12 + [0] * 12}
    assert len(load_files(tmp_path, columns, "dead", time="days", event="dead").labels) == 24


def test_perfect_marker_needs_a_setting():
    X, y = make_cohort()
    X["fusion"] = (y == "tumor") * 1.0
    with pytest.raises(InputError, match=r"exclude_features=\[fusion\].*keep_features=\[fusion\]"):
        prepare_log_cohort(X, y)
    assert not np.isnan(prepare_log_cohort(X, y, keep_features=["fusion"]).values).any()
    assert np.isnan(prepare_log_cohort(X, y, exclude_features=["fusion"]).values[:, -1]).all()
    assert np.isnan(prepare_log_cohort(X, y.rename("fusion")).values[:, -1]).all()
    with pytest.raises(InputError, match="Did you mean 'fusion'"):
        prepare_log_cohort(X, y, keep_features=["fusoin"])
    with pytest.raises(InputError, match="in both"):
        prepare_log_cohort(X, y, keep_features=["fusion"], exclude_features=["fusion"])
