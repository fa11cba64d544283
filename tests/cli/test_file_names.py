import shutil
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given
from hypothesis import strategies as st

from tbio.cli import predict
from tbio.cli.file_names import parse_file_list
from tbio.cli.overrides import quote_overrides

NAMES = st.text("ab1 ,=()[]é'~", max_size=6).map(lambda name: f"{name}.gmt".strip())


@pytest.fixture(autouse=True)
def _use_temporary_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def parse_override(*arguments):
    override = OverridesParser.create().parse_override(quote_overrides(arguments)[0])
    return [*override.sweep_iterator()] if override.is_sweep_override() else override.value()


@given(st.lists(NAMES, min_size=2, max_size=3), st.sampled_from(["[{}]", "{}"]))
def test_file_lists_accept_arbitrary_names(tmp_path, names, form):
    for name in names:
        (tmp_path / name).touch()
    raw_text, expected = form.format(",".join(names)), [tmp_path / name for name in names]
    assert [tmp_path / name for name in parse_override(f"data.gene_sets={raw_text}")] == expected
    assert [(tmp_path / name).expanduser() for name in parse_file_list(raw_text)] == expected
    for path in set(expected):
        path.unlink()


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("data.label=~x", "~x"),
        ("data.names=[ 'a,b' , c d]", ["a,b", "c d"]),
        ("data.gene_sets=[]", []),
        ("data.network=string@12.5", "string@12.5"),
        ("ranker.network=réseau (2).tsv", "réseau (2).tsv"),
        ("cache=my cache [1]", "my cache [1]"),
        ("cache=false", False),
    ],
)
def test_overrides_parse_to_expected_values(argument, value):
    assert parse_override(argument) == value


def test_sweep_accepts_commas_in_home_directory(tmp_path):
    (tmp_path / "a, b.csv").touch()
    actual = parse_override("data.expression=~/a, b.csv,~/c.csv", "-m")
    assert [name.text for name in actual] == [
        str(tmp_path / name) for name in ("a, b.csv", "c.csv")
    ]


def test_predict_accepts_arbitrary_names_and_writes_atomically(
    tmp_path, bundled_directory, monkeypatch
):
    shutil.copytree(Path(__file__).parents[1] / "predictor/format1", tmp_path / "~run [1], é")
    shutil.copy(bundled_directory / "golub.tsv.gz", tmp_path / "a=b, (2).tsv.gz")
    arguments = ["run=~run [1], é", "input=~/a=b, (2).tsv.gz", "out=~new/p.csv", "overwrite=true"]
    predict.run_command(arguments)
    first = (tmp_path / "~new/p.csv").read_text()
    assert first.startswith("id,label,probability,status\n")

    def raise_interrupt(_, path):
        path.write_text("id")
        raise KeyboardInterrupt

    monkeypatch.setattr("tbio.io.tables.write_table", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        predict.run_command(arguments)
    assert [path.read_text() for path in (tmp_path / "~new").iterdir()] == [first]
