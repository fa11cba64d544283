import ast
import doctest
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tbio
from tbio.cli.schemas import list_all_declarations

PACKAGE = Path(tbio.__file__).parent
MAX_DOCSTRING_LINES = 120


@pytest.mark.parametrize("name", tbio.__all__)
def test_docstring_documents_each_parameter(name):
    public = getattr(tbio, name)
    docstring = inspect.getdoc(public)
    assert len(docstring.splitlines()) <= MAX_DOCSTRING_LINES
    if name in ("InputError", "Runtime"):
        return
    documented = re.findall(
        r"\w+", " ".join(re.findall(r"^([\w, *]+) : ", docstring, re.MULTILINE))
    )
    assert set(inspect.signature(public).parameters) - {"options"} <= set(documented)
    assert inspect.isclass(public) or name.startswith("save_") or "\nReturns\n" in docstring


@pytest.mark.parametrize("name", tbio.__all__)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    (tmp_path / "tbio").symlink_to(PACKAGE)
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(
        inspect.getdoc(getattr(tbio, name)), {}, name, None, 0
    )
    runner = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS)
    failure_count, attempt_count = runner.run(example)
    assert attempt_count > 0
    assert failure_count == 0


def test_library_strings_contain_no_configuration_keys():
    keys = {re.escape(item.key) for item in list_all_declarations() if "." in item.key}
    pattern = re.compile(rf"(?<![\w.])({'|'.join(keys)})\b")
    matches = [
        f"{path.relative_to(PACKAGE)}:{node.lineno}: {match[0]}"
        for path in PACKAGE.rglob("*.py")
        if path.relative_to(PACKAGE).parts[0] not in ("cli", "settings")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.Constant) and (match := pattern.search(str(node.value)))
    ]
    assert matches == []


def test_importing_changes_neither_the_environment_nor_warning_filters():
    script = """
import os, warnings
import matplotlib.figure, networkx, pandas, scipy.stats, sklearn.model_selection, torch
before = dict(os.environ), list(warnings.filters)
from tbio import *
assert (dict(os.environ), list(warnings.filters)) == before
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
