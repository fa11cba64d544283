import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import tbio
from tbio.cli.schemas import STUDIES, list_parameters
from tbio.cli.settings import map_parameter_keys, translate_parameters
from tbio.registry import METHODS, create_method, find_method_name
from tbio.settings.prioritize import PrioritizeSettings
from tbio.settings.signature import PatientCrossValidation, SignatureSettings

REGISTERED = [(kind, name) for kind, methods in METHODS.items() for name in methods]


def test_keywords_set_single_settings_after_whole_groups():
    keywords = {
        "folds": "LOO",
        "cv": PatientCrossValidation(repeats=2),
        "random_state": np.int64(3),
    }
    settings = SignatureSettings().with_keywords(keywords)
    assert (settings.cv.folds, settings.cv.repeats, settings.random_state) == ("loo", 2, 3)
    assert repr(settings) == "SignatureSettings(random_state=3, folds='loo', repeats=2)"


def test_keyword_shared_by_two_groups_sets_the_first():
    settings = PrioritizeSettings().with_keywords({"folds": 4, "also": "gnn"})
    assert (settings.cv.folds, settings.selection.folds, settings.also) == (4, 10, ("gnn",))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("folds", 2, "loo or a whole number of at least 3"),
        ("workers", 0, "a whole number of at least 1"),
        ("size", 2.5, "auto, best, near_best or a whole number of at least 1"),
        ("scale", 2, "auto, log, linear or counts"),
        ("tolerance", float("nan"), "auto or a number of at least 0"),
    ],
)
def test_invalid_value_names_the_python_parameter(golub, name, value, expected):
    with pytest.raises(tbio.InputError) as error:
        tbio.find_signature(*golub, **{name: value})
    assert str(error.value) == f"`{name}={value}` must be {expected}."


def test_unknown_keyword_suggests_the_closest(golub):
    with pytest.raises(TypeError, match="Did you mean 'folds'"):
        tbio.find_signature(*golub, fold=3)


def test_methods_by_name_equal_their_estimators(make_planted_cohort):
    X, y = make_planted_cohort()
    options = {"max_features": 12, "random_draws": 2, "random_state": 4, "workers": 2}
    by_name = tbio.find_signature(X, y, "mrmr", "forest", **options)
    estimators = tbio.MRMR(picks=12), tbio.RandomForest(random_state=4)
    expected = tbio.find_signature(X, y, *estimators, **options)
    pd.testing.assert_frame_equal(by_name.predictions, expected.predictions)


@pytest.mark.parametrize(("kind", "name"), REGISTERED)
def test_schema_read_from_source_matches_the_estimator(kind, name):
    estimator = create_method(kind, name)
    assert find_method_name(kind, estimator) == name
    for item in list_parameters(METHODS[kind][name]):
        if item.path and not str(item.default).startswith("${"):
            assert item.default == estimator.get_params()[item.name]


@pytest.mark.parametrize("study", STUDIES)
def test_each_key_is_declared_once_with_a_description(study):
    declarations = STUDIES[study].list_declarations()
    assert len({item.key for item in declarations}) == len(declarations)
    assert all(item.description.endswith(".") for item in declarations)


def test_parameters_in_messages_become_configuration_keys():
    message = "Use `folds=4`, or give `groups` and `reduce`."
    translated = translate_parameters(message, map_parameter_keys("signature"))
    assert translated == "Use cv.folds=4, or give data.patient and reduce."


@pytest.mark.parametrize("override", ["cv.folds=1", "ifs.metric=f1", "memory=8"])
def test_command_line_rejects_a_value_before_importing_torch(tmp_path, override):
    command = [sys.executable, "-X", "importtime", "-m", "tbio", override]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert f"tbio: error: {override} must be" in process.stderr
    assert " torch\n" not in process.stderr
