"""The decorator that gives every study function its settings, runtime and run directory."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Any, cast

from tbio.data.containers import convert_containers
from tbio.execution.runtime import Runtime
from tbio.settings.base import insert_parameters
from tbio.settings.common import StudySettings
from tbio.studies.presentation import load_report_module

_INJECTED = ("settings", "runtime")
_INJECTED_DOCUMENTATION = """\
settings, runtime : optional
    A `tbio.settings` object that the keywords above amend, and a `Runtime` to use.
out, overwrite : path and bool, default=None, False
    A run directory for the report, TensorBoard and resuming; whether to replace its results."""
_LAYER_DOCUMENTATION = """\
layer : str, default=None
    The layer, or "raw", of an AnnData ``X``, whose ``obs`` columns other arguments may name."""


def define_study[Result](
    settings_class: type[StudySettings],
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Turn ``study(..., *, settings, runtime)`` into a public function.

    That function accepts each setting and each group of ``settings_class`` as a keyword, documents
    them, and runs the study within the memory budget. An argument of ``study`` that has a setting's
    name overrides that setting, unless it is None.
    """

    def decorate_study(study: Callable[..., Result]) -> Callable[..., Result]:
        data_parameters = [
            parameter.replace(annotation=Parameter.empty)
            for name, parameter in signature(study).parameters.items()
            if name not in _INJECTED
        ]
        takes_matrix = "X" in signature(study).parameters
        defaults = {"layer": None} if takes_matrix else {}
        added = {**defaults, **dict.fromkeys(_INJECTED), "out": None, "overwrite": False}
        public_signature = Signature(
            [
                *data_parameters,
                *(Parameter(name, Parameter.KEYWORD_ONLY, default=added[name]) for name in added),
                Parameter("options", Parameter.VAR_KEYWORD),
            ]
        )

        @wraps(study)
        def run_study(*positional: Any, **keywords: Any) -> Result:
            bound = public_signature.bind(*positional, **keywords).arguments
            # A retry with smaller chunks would find an iterator exhausted.
            arguments: dict[str, Any] = {
                name: list(value) if isinstance(value, Iterator) else value
                for name, value in bound.items()
            }
            settings = arguments.pop("settings", None) or settings_class()
            options, runtime = arguments.pop("options", {}), arguments.pop("runtime", None)
            directory, overwrite = arguments.pop("out", None), arguments.pop("overwrite", False)
            arguments = convert_containers(arguments) if takes_matrix else arguments
            shared = arguments.keys() & {item.name for item in settings_class.list_declarations()}
            options |= {name: arguments[name] for name in shared if arguments[name] is not None}
            settings = settings.with_keywords(options)

            def run_attempt(current: Runtime) -> Result:
                return study(**arguments, settings=settings, runtime=replace(current, seconds={}))

            with ExitStack() as stack:
                if runtime is None:
                    runtime = stack.enter_context(_create_runtime(settings))
                if directory is not None:
                    result: Result = load_report_module("recording").record_call(
                        run_attempt, runtime, directory,
                        name=study.__name__, arguments=arguments, settings=settings,
                        overwrite=overwrite,
                    )  # fmt: skip
                    return result
                if runtime.chunk_plans is not None:  # An enclosing study handles the budget.
                    return run_attempt(runtime)
                return cast(Result, runtime.run_within_budget(run_attempt))

        run_study.__signature__ = public_signature  # type: ignore[attr-defined]
        entries = [*[_LAYER_DOCUMENTATION] * takes_matrix, _INJECTED_DOCUMENTATION]
        run_study.__doc__ = insert_parameters(
            study.__doc__ or "", "Other Parameters", settings_class, *entries
        )
        return run_study

    return decorate_study


@contextmanager
def _create_runtime(settings: StudySettings) -> Iterator[Runtime]:
    """Yield the runtime of ``settings``, with progress bars in a terminal or a notebook."""
    with ExitStack() as stack:
        listeners = []
        if _is_notebook():
            listeners.append(stack.enter_context(load_report_module("progress").show_html_bar()))
        elif sys.stderr.isatty():
            bars = load_report_module("progress").show_progress_bars(transient=True)
            listeners.append(stack.enter_context(bars))
        runtime = Runtime.create(**vars(settings.execution), listeners=listeners)
        yield stack.enter_context(closing(runtime))


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")
