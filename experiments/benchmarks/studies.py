"""Each whole study, from files through the command line and from memory through Python."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import tbio
from experiments.benchmarks.commands import run_tbio
from experiments.benchmarks.inputs import (
    COHORTS,
    COLLECTIONS,
    FIVE_CLASSES,
    GENOMES,
    PAPER,
    SEQUENCES,
    SMALL,
    WIDE,
)
from experiments.benchmarks.row import Case, Row
from experiments.genome import format_overrides

_TIMEOUT = 240


def prepare_cli_study(arguments: str, data) -> Case:
    files = format_overrides(data.get_files())

    def run() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as output_directory:
            overrides = [
                "device=cpu",
                f"out={output_directory}",
                *["cache=false"] * ("prioritize" in arguments),
            ]
            metrics = run_tbio(*f"experiment={arguments}".split(), *files, *overrides)
            summary = json.loads(Path(output_directory, "summary.json").read_bytes())
        metrics |= {
            "reading": 0,
            "computing": 0,
            "writing": 0,
            "auroc": summary["held_out"]["auroc"],
        }
        for stage, seconds in summary["seconds"].items():
            kind = stage.split()[0]
            metrics[kind if kind in ("reading", "writing") else "computing"] += seconds
        return metrics

    return Case(run, figures=dict)


def prepare_python_study(study: Callable, read: Callable, data) -> Case:
    run = partial(study, *read(data), device="cpu")
    return Case(run, figures=lambda result: {"auroc": result.held_out["auroc"]})


def _load_cohorts(data) -> tuple:
    files = data.get_files()
    return tbio.read_cohorts(files["cohorts"]), tbio.read_network(files["network"])


COMMANDS = {
    "signature": COHORTS,
    "signature memory=2GB": (WIDE,),
    "signature memory=750MB": (FIVE_CLASSES,),
    "signature ranker=mcfs": (PAPER,),
    "compare": (SMALL, PAPER),
    "compare rankers=[correlation,relieff]": (FIVE_CLASSES,),
    "prioritize": GENOMES[:2],
    "prioritize also=[] terms.max_partitions=1": GENOMES[2:],
    "consensus": COLLECTIONS,
    "sequence": SEQUENCES[:2],
    "sequence features=[kmers] models=[logistic] published_models=[]": SEQUENCES[2:],
}
# On larger inputs, Python takes what the command line gives as computing.
FUNCTIONS = {
    "find_signature": (tbio.find_signature, lambda data: data.load_frames(), (SMALL, PAPER)),
    "compare_methods": (tbio.compare_methods, lambda data: data.load_frames(), (SMALL,)),
    "prioritize_genes": (
        partial(tbio.prioritize_genes, cache=False),
        lambda data: data.load_inputs(),
        GENOMES[:1],
    ),
    "find_consensus": (tbio.find_consensus, _load_cohorts, COLLECTIONS[:2]),
    "classify_sequences": (
        tbio.classify_sequences,
        lambda data: map(tbio.read_sequences, data.get_files().values()),
        SEQUENCES[:1],
    ),
}
ROWS = [
    *(
        Row(f"`{words}`", partial(prepare_cli_study, words), data, timeout=_TIMEOUT)
        for words, inputs in COMMANDS.items()
        for data in inputs
    ),
    *(
        Row(f"`{name}()`", partial(prepare_python_study, study, read), data, timeout=_TIMEOUT)
        for name, (study, read, inputs) in FUNCTIONS.items()
        for data in inputs
    ),
]
