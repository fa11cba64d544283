"""The folds of the published protocol, and studies without it."""

import json

import pytest

import tbio

OPTIONS = {"max_features": 4, "random_draws": 2, "folds": 3}


@pytest.mark.parametrize(("sample_count", "fold_count"), [(20, 20), (22, 5)])
def test_auto_is_leave_one_out_only_in_small_cohorts(make_planted_cohort, sample_count, fold_count):
    cohort = make_planted_cohort(samples=sample_count, features=20)
    assert tbio.find_signature(*cohort, **OPTIONS).published.n_folds == fold_count


def test_signature_without_protocol_keeps_held_out_results(make_planted_cohort):
    cohort = make_planted_cohort(features=20)
    expected = tbio.find_signature(*cohort, **OPTIONS)
    actual = tbio.find_signature(*cohort, published_folds="none", **OPTIONS)
    assert (actual.published, actual.published_protocol) == (None, {})
    assert actual.held_out == expected.held_out
    assert actual.ifs.equals(expected.ifs.filter(like="held_out_"))


def test_reports_omit_skipped_protocol(make_planted_cohort, tmp_path):
    cohort, options = make_planted_cohort(features=20), OPTIONS | {"published_folds": "none"}
    results = [
        tbio.find_signature(*cohort, **options),
        tbio.compare_methods(*cohort, ["correlation", "distill"], ["ridge"], **options),
    ]
    for result in results:
        directory = tmp_path / result.study
        result.write_report(directory)
        assert json.loads((directory / "summary.json").read_text())["published_protocol"] == {}
        assert "would claim" not in (directory / "report.html").read_text()
        assert not any("published" in path.read_text() for path in directory.glob("*.tsv"))
