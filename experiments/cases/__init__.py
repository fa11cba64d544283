"""One case for each kernel and study, shared by the GPU check and its test on the mock GPU.

Each module has ``CASES``, from a name to the fields of a `Case`.
"""

from collections.abc import Callable
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    run: Callable[[str, bool], np.ndarray]  # on a device, at full size or not
    tolerance: float  # the largest absolute difference between devices
    problems: int | None = None  # at full size: genes, trees, fitted models, picks or vectors
    seconds: float | None = None  # a study's target on a GPU


def collect_cases() -> dict[str, Case]:
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    return {name: Case(*case) for module in modules for name, case in module.CASES.items()}
