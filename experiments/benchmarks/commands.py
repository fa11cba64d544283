"""The short commands, and the server's endpoint."""

import re
import subprocess
import sys
import tempfile
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

import tbio
from experiments.benchmarks import inputs
from experiments.benchmarks.inputs import (
    SEQUENCES,
    CohortInput,
    SequenceInput,
    get_cached_directory,
)
from experiments.benchmarks.row import Case, Row
from experiments.benchmarks.timing import read_peak_gigabytes

_TBIO = [sys.executable, "-m", "tbio"]
# A direct child's peak memory would be at least this process's, so a launcher starts it.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(status, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class CommandLine(NamedTuple):
    words: str
    size: str = "small"

    def __str__(self) -> str:
        return f"`tbio {self.words}`"


def run_tbio(*arguments: str, succeeds: bool = True) -> dict[str, float]:
    command = [sys.executable, "-S", "-c", _LAUNCHER, *_TBIO, *arguments]
    with tempfile.TemporaryDirectory() as directory:
        process = subprocess.run(command, capture_output=True, text=True, cwd=directory)
    status, kibibytes = map(int, process.stdout.split())
    if (status == 0) != succeeds:
        raise RuntimeError(process.stderr[-2000:])
    return {"gigabytes": kibibytes / 2**20}


def prepare_command(succeeds: bool, command_line: CommandLine) -> Case:
    return Case(partial(run_tbio, command_line.words, succeeds=succeeds), figures=dict)


def get_model_and_input(data: CohortInput | SequenceInput) -> tuple[Path, Path]:
    def train_on_cohort(directory: Path) -> None:
        result = tbio.find_signature(*data.load_frames())
        tbio.save_predictor(result.predictor, directory)

    def train_on_sequences(directory: Path) -> None:
        classes = map(tbio.read_sequences, SEQUENCES[0].get_files().values())
        result = tbio.classify_sequences(*classes, ["protein"], ["logistic"], published_models=[])
        tbio.save_predictor(result.predictor, directory)

    if isinstance(data, CohortInput):
        return get_cached_directory(f"model {data}", train_on_cohort), data.get_files()[
            "expression"
        ]
    return get_cached_directory("model of sequences", train_on_sequences), data.get_fasta_path()


def prepare_predict(data: CohortInput | SequenceInput) -> Case:
    model, input_path = get_model_and_input(data)
    return Case(partial(run_tbio, "predict", f"run={model}", f"input={input_path}"), figures=dict)


def prepare_single_prediction(data: CohortInput) -> Case:
    def write_first_sample(directory: Path) -> None:
        table = data.load_frames()[0][:1].T.reset_index(names="gene")
        inputs.write_text(table, directory / "sample.tsv")

    model = get_model_and_input(data)[0]
    input_path = get_cached_directory(f"sample {data}", write_first_sample) / "sample.tsv"
    return Case(partial(run_tbio, "predict", f"run={model}", f"input={input_path}"), figures=dict)


def prepare_post(data: CohortInput | SequenceInput) -> Case:
    """The server ends with the row's process."""
    model, input_path = get_model_and_input(data)
    command = [*_TBIO, "serve", f"run={model}", "host=127.0.0.1", "port=0"]
    server, body = (
        subprocess.Popen(command, stdout=subprocess.PIPE, text=True),
        input_path.read_bytes(),
    )
    port = int(re.search(r"127\.0\.0\.1:(\d+)", server.stdout.readline())[1])

    def send_request() -> None:
        connection = HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/predict", body)
        response = connection.getresponse()
        response_body = response.read()
        if response.status != 200:
            raise RuntimeError(response_body)

    return Case(send_request, figures=lambda _: {"gigabytes": read_peak_gigabytes(server.pid)})


_PREDICTION_INPUTS = inputs.SMALL, inputs.PAPER, SEQUENCES[1]
ROWS = [
    Row("help", partial(prepare_command, True), CommandLine("--help"), within=1),
    Row("config error", partial(prepare_command, False), CommandLine("cv.flods=3"), within=1),
    Row("tbio predict, one sample", prepare_single_prediction, inputs.PAPER, within=1),
    *(Row("tbio predict", prepare_predict, data) for data in (*_PREDICTION_INPUTS, SEQUENCES[2])),
    # The server takes at most 25,000 sequences and 50 MB.
    *(
        Row("POST /predict", prepare_post, data)
        for data in (*_PREDICTION_INPUTS, SequenceInput("large", 25_000))
    ),
]
