"""Run the command line in a subprocess."""

import subprocess
import sys

import pandas as pd


def run_tbio(directory, *arguments, succeeds=True):
    command = [sys.executable, "-m", "tbio", *map(str, arguments)]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert (process.returncode == 0) == succeeds, process.stderr
    assert "Traceback" not in process.stderr
    return process


def read_tsv(path):
    return pd.read_csv(path, sep="\t")
