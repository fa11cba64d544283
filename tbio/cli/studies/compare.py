"""``experiment=compare``."""

from dataclasses import replace
from typing import Any

from omegaconf import DictConfig

import tbio
from tbio.cli import methods
from tbio.cli.cohort import get_cohort_arguments, load_configured_cohort
from tbio.cli.studies import StudyCall
from tbio.data.targets import Survival
from tbio.settings.signature import CompareCommand, get_default_methods

TABLES = (
    *("league", "method_curves", "cross_ranks", "overlaps"),
    *("signature", "ranking", "predictions"),
)
_FOR_SIGNATURES_ONLY = ("batch", "covariates", "time", "event", "genes", "gene_sets")


def prepare_study(settings: CompareCommand, config: DictConfig) -> StudyCall:
    title, cohort = load_configured_cohort(settings)
    is_survival = isinstance(cohort.outcome, Survival)
    if cohort.outcome is not None:
        _replace_default_methods(config, "survival" if is_survival else "continuous")
    configs = methods.build_method_configs(config, config.settings)
    used = ("time", "event") if is_survival else ()
    unused = [f"data.{key}" for key in _FOR_SIGNATURES_ONLY if config.data[key] and key not in used]
    caveats = [f"Only experiment=signature uses {', '.join(unused)}."] if unused else []

    def run_study(**options: Any) -> Any:
        options["rankers"], options["models"] = methods.create_methods(configs, cohort)
        result = tbio.compare_methods(**get_cohort_arguments(cohort), **options)
        return replace(result, caveats=[*result.caveats, *caveats])

    title, files = title.replace("Gene signature", "Methods compared", 1), settings.files
    return StudyCall(title, run_study, cohort.notes, [*files.expression[:1], files.samples])


def _replace_default_methods(config: DictConfig, outcome_kind: str) -> None:
    """Replace each list of methods that is still the default for classes by that of the outcome."""
    defaults = zip(get_default_methods("classes"), get_default_methods(outcome_kind), strict=True)
    for key, (class_names, names) in zip(("rankers", "models"), defaults, strict=True):
        if config[key] == list(class_names):
            config[key] = list(names)
