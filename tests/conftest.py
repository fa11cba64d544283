import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from sklearn.datasets import load_wine

import tbio

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    # A gzip holds the time, and parallel workers must agree on each test's id.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def bundled_directory():
    return Path(tbio.__file__).parent / "data"


@pytest.fixture(scope="session")
def golub(bundled_directory):
    x = pd.read_csv(bundled_directory / "golub.tsv.gz", sep="\t", index_col=0).T
    return x, pd.read_csv(bundled_directory / "golub.samples.tsv", sep="\t", index_col=0)["class"]


@pytest.fixture(scope="session")
def wine():
    x, y = load_wine(return_X_y=True, as_frame=True)
    return x.rename(columns=lambda name: name.replace("/", "_")), "c" + y.astype(str)


@pytest.fixture(scope="session")
def read_reference():
    return lambda name: pd.read_csv(Path(__file__).parent / "reference" / f"{name}.tsv", sep="\t")


@pytest.fixture(scope="session")
def public_data_directory():
    if "TBIO_DATA" not in os.environ:
        pytest.skip("TBIO_DATA does not name the directory of public data sets")
    return Path(os.environ["TBIO_DATA"])


@pytest.fixture(scope="session")
def public_expression_directory(public_data_directory):
    return public_data_directory / "expression"


@pytest.fixture(scope="session")
def make_planted_cohort():
    """Makes a cohort on a log scale whose first three genes rise with the class."""

    def make_cohort(samples=40, features=60, classes=2, effect=2.0, seed=0):
        y = np.arange(samples) % classes
        x = np.random.default_rng(seed).normal(8, 1, size=(samples, features))
        x[:, :3] += effect * y[:, None]
        ids = [f"s{number:03}" for number in range(samples)]
        frame = pd.DataFrame(x, index=ids, columns=[f"g{number}" for number in range(features)])
        return frame, pd.Series([f"c{label}" for label in y], index=ids, name="label")

    return make_cohort


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, text):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write_content
