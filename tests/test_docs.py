import re
import runpy
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).parents[1]
EXAMPLES = {
    page.name: examples
    for page in sorted(ROOT.glob("docs/*.md"))
    if (examples := re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}


@pytest.mark.parametrize("page", sorted(EXAMPLES.keys() - {"tutorial.md"}))
def test_python_examples_run_and_print_results(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "tbio").symlink_to(ROOT / "tbio")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for example in EXAMPLES[page]:
        exec(example, namespace)
    assert re.search(r"\d\.\d", capsys.readouterr().out)


def test_api_reference_is_current():
    generator = runpy.run_path(ROOT / "docs/generate_api.py")
    expected = generator["build_reference"]()
    is_current = generator["OUTPUT_PATH"].read_text(encoding="utf-8") == expected
    assert is_current, "docs/api.md is outdated. Run: make docs"


def test_tutorial_runs_in_a_notebook_kernel(tmp_path, public_expression_directory):
    for path in public_expression_directory.glob("bladder_*"):
        (tmp_path / path.name).symlink_to(path)
    command = [sys.executable, ROOT / "docs/run_notebook.py", ROOT / "docs/tutorial.md"]
    subprocess.run(command, cwd=tmp_path, check=True)
    notebook = nbformat.read(tmp_path / "tutorial.ipynb", as_version=4)
    _, study, plots, formula, validation = (
        cell.outputs for cell in notebook.cells if cell.cell_type == "code"
    )
    progress_bar, verdict = study
    assert progress_bar.data == {"text/plain": ""}
    assert "AUROC" in verdict.data["text/html"]
    assert "image/png" in plots[-1].data
    assert "".join(output.text for output in formula).endswith("True\n")
    html = "".join(output.data.get("text/html", "") for output in validation)
    assert float(re.search(r"95% interval (0\.\d+)", html)[1]) > 0.6
    assert (tmp_path / "bladder_validation/report.html").exists()
