"""The ``tbio`` command. Slow imports are deferred, so that help and errors are quick."""

import atexit
import gc
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from tbio import __version__
from tbio.errors import InputError
from tbio.execution.memory import enable_huge_pages

if TYPE_CHECKING:
    from omegaconf import DictConfig

_COMMANDS = ("predict", "evaluate", "serve")
# The packages whose classes a `_target_` may name.
_TARGETS = ["tbio.*", "sklearn.*"]
_COMMAND_KEYS = {
    "X": "input",
    "y": "label",
    "groups": "patient",
    "tissues": "tissue",
    "random_state": "seed",
}
_EXIT_BAD_INPUT, _EXIT_INTERRUPTED = 2, 130
_GC_THRESHOLD = 20_000


def find_config_directory() -> Path:
    """``conf`` is inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


@contextmanager
def _report_errors(keys: Mapping[str, str], after_interruption: str = "") -> Iterator[None]:
    """Print errors and warnings without a traceback, naming parameters by their ``keys``."""

    def print_message(level: str, message: object) -> None:
        from tbio.cli.settings import translate_parameters

        print(f"tbio: {level}: {translate_parameters(str(message), keys)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_message("warning", message)
            yield
    except (InputError, OSError) as error:
        print_message("error", error)
        sys.exit(_EXIT_BAD_INPUT)
    except KeyboardInterrupt:
        print(f"tbio: interrupted{after_interruption}", file=sys.stderr)
        sys.exit(_EXIT_INTERRUPTED)


def _handle_thread_exception(arguments: threading.ExceptHookArgs) -> None:
    # TensorBoard's writer thread passes an OSError on to the main thread, which reports it.
    if not isinstance(arguments.exc_value, OSError):
        threading.__excepthook__(arguments)


def _run_job(config: "DictConfig") -> float:
    from tbio.cli.settings import build_settings, map_parameter_keys

    threading.excepthook = _handle_thread_exception
    # Hydra would print a traceback for any error that reached it.
    with _report_errors(map_parameter_keys(config.study), ". The same command resumes the run."):
        build_settings(config)  # Rejects an invalid value before the slow imports.
        from tbio.cli.run import run_study

        return run_study(config)


def _run_hydra(arguments: list[str]) -> None:
    # Imported here, since the commands on a saved model do not use Hydra.
    import hydra
    from omegaconf import OmegaConf

    from tbio.cli.help import describe_settings
    from tbio.cli.overrides import quote_overrides
    from tbio.cli.schemas import register_schemas

    register_schemas()
    OmegaConf.register_resolver("describe_settings", describe_settings, annotation_validation="off")
    sys.argv[1:] = quote_overrides(arguments)
    hydra.main(str(find_config_directory()), "config", execution_whitelist=_TARGETS)(_run_job)()


def main() -> None:
    enable_huge_pages()
    # The imports allocate half a million long-lived objects, which are slow to scan repeatedly.
    gc.set_threshold(_GC_THRESHOLD)
    # The collections at exit skip frozen objects.
    atexit.register(gc.freeze)
    arguments = sys.argv[1:]
    with _report_errors(_COMMAND_KEYS):
        if arguments == ["--version"]:
            print(f"tbio {__version__}")
        elif arguments and arguments[0] in _COMMANDS:
            import_module(f"tbio.cli.{arguments[0]}").run_command(arguments[1:])
        else:
            for argument in arguments[:1]:
                if "=" not in argument and not argument.startswith(("-", "~")):
                    raise InputError(
                        f"'{argument}' is neither a command nor a key=value pair. See tbio --help."
                    )
            _run_hydra(arguments)
