"""Run the Python blocks of Markdown pages in a Jupyter kernel, and save each as a notebook.

Usage: python run_notebook.py PAGE.md ... The kernel is this interpreter's, and it reads and writes
in the working directory.
"""

import re
import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def run_page(page: Path) -> None:
    """Write ``<page's stem>.ipynb`` with its outputs. An error in a block raises."""
    parts = re.split(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    cell_types = nbformat.v4.new_markdown_cell, nbformat.v4.new_code_cell
    cells = [cell_types[index % 2](text.strip()) for index, text in enumerate(parts)]
    notebook = NotebookClient(
        nbformat.v4.new_notebook(cells=cells), kernel_name="python3"
    ).execute()
    nbformat.write(notebook, f"{page.stem}.ipynb")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        run_page(Path(argument))
