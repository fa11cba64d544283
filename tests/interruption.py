"""Running the command line in forks of one interpreter, which a test can stop at chosen points."""

import multiprocessing
import os
import resource
import signal
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from matplotlib.figure import Figure

from tbio.cli.main import main
from tbio.execution import checkpoints
from tbio.execution.runtime import Progress, Runtime
from tbio.report import page

_FORK_CONTEXT = multiprocessing.get_context("forkserver")
_FORK_CONTEXT.set_forkserver_preload(
    [
        *("pytest", "tbio.cli.main", "tbio.cli.run", "tbio.cli.studies.signature"),
        *(f"tbio.report.{name}" for name in ("tensorboard", "progress", "signature", "compare")),
        *("tbio.report.explanation", "tbio.rankers.mcfs", "matplotlib.backends.backend_svg"),
    ]
)
_TIMEOUT_SECONDS = 600


@dataclass
class ProcessResult:
    code: int
    stderr: str
    computed_count: int  # tasks that were not restored from a checkpoint


def run_until(
    directory, arguments, stop_point=None, signal_number=signal.SIGKILL, max_file_bytes=None
):
    """Run tbio, and send ``signal_number`` at ``stop_point``: a first task or a file rename."""
    parent_pipe, child_pipe = _FORK_CONTEXT.Pipe()
    log = directory / "stderr.txt"
    child = _FORK_CONTEXT.Process(
        target=_run_child, args=(child_pipe, directory, arguments, stop_point, max_file_bytes)
    )
    child.start()
    child_pipe.close()
    computed_count = 0
    try:
        while parent_pipe.poll(_TIMEOUT_SECONDS):
            if parent_pipe.recv() == "task":
                computed_count += 1
            else:
                os.kill(child.pid, signal_number)
    except EOFError:
        child.join(_TIMEOUT_SECONDS)
    finally:
        child.kill()
    assert "Traceback" not in log.read_text(), log.read_text()
    return ProcessResult(child.exitcode, log.read_text(), computed_count)


def _run_child(pipe, directory, arguments, stop_point, max_file_bytes):
    os.chdir(directory)
    os.dup2(os.open("stderr.txt", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if max_file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes,) * 2)
    # Checkpoint every task, however fast this machine is, and render empty figures.
    checkpoints.MIN_TASK_SECONDS, checkpoints.BYTES_PER_SECOND = 0, 1e15
    save_figure = page._save_figure
    page._save_figure = lambda _, stem: save_figure(lambda: Figure((0.1, 0.1)), stem)

    def instrument_method(owner, method, get_message):
        original = getattr(owner, method)

        def wrapper(*args):
            if (message := get_message(*args)) in ("task", stop_point or "task"):
                pipe.send(message)
                time.sleep(_TIMEOUT_SECONDS * (message == stop_point))
            return original(*args)

        setattr(owner, method, wrapper)

    def get_stage(runtime, event):
        return (
            runtime.listeners
            and isinstance(event, Progress)
            and event.completed_count
            and event.stage
        )

    instrument_method(Runtime, "emit", get_stage)
    instrument_method(page, "_save_figure", lambda *_: "writing")
    instrument_method(Path, "replace", lambda _, target: f"moving {Path(target).name}")
    instrument_method(checkpoints.FileCheckpointStore, "save_result", lambda *_: "task")
    sys.argv = ["tbio", *arguments]
    main()


def read_result_files(directory):
    """The bytes of a run's tables and model."""
    files = [*directory.glob("*.tsv"), *directory.glob("model/*")]
    return {path.name: path.read_bytes() for path in files}
