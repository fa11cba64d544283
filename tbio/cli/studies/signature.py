"""``experiment=signature`` and ``paper/pni``."""

from dataclasses import replace
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig

import tbio
from tbio.cli import methods
from tbio.cli.cohort import get_cohort_arguments, load_configured_cohort
from tbio.cli.studies import StudyCall, compare
from tbio.io.gene_lists import read_gene_list
from tbio.settings.signature import SignatureCommand

TABLES = (
    *("signature", "ranking", "ifs", "predictions", "interdependencies", "batches", "enrichment"),
    *("survival", "survival_score", "survival_curves", "subnetwork", "subnetwork_edges"),
    *("hazard_ratios", "risk_groups", "time_dependent_auc"),
    *compare.TABLES,
)
_FORWARDED_INPUTS = ("names", "batches", "covariates", "gene_sets", "network", "time", "event")


def prepare_study(settings: SignatureCommand, config: DictConfig) -> StudyCall:
    # A preset may hold settings for methods that the command line then leaves out.
    overrides = " ".join(HydraConfig.get().overrides.task)
    overridden = [name for name in config.settings if name in overrides]
    configs = methods.build_method_configs(config, overridden)
    files = settings.files
    gene_list = None if files.gene_list is None else read_gene_list(files.gene_list)
    title, cohort = load_configured_cohort(settings)

    def run_study(**options: Any) -> Any:
        rankers, models = methods.create_methods(configs, cohort)
        result = tbio.find_signature(
            ranker=rankers.pop(next(iter(rankers))),
            model=models.pop(next(iter(models))),
            rankers=rankers,
            models=models,
            gene_list=gene_list,
            event_label=files.event_label,
            **{name: getattr(cohort, name) for name in _FORWARDED_INPUTS},
            **get_cohort_arguments(cohort),
            **options,
        )
        is_simulated = not files.expression and files.example != "golub"
        predictor = replace(result.predictor, simulated=is_simulated)
        return replace(result, exclusions=cohort.exclusions, predictor=predictor)

    return StudyCall(title, run_study, cohort.notes, [*files.expression[:1], files.samples])
