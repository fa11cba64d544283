"""The lists of rankers and models that a signature or a comparison is configured with."""

from collections.abc import Iterable, Sequence
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from tbio.cli.cohort import create_configured_ranker
from tbio.cli.schemas import build_method_schema
from tbio.data.names import require_name
from tbio.errors import InputError, format_preview
from tbio.io.cohort import CohortInputs
from tbio.registry import METHODS
from tbio.settings.validation import validate_value

type MethodConfigs = tuple[dict[str, Any], dict[str, Any]]  # of rankers and of models, by name


def build_method_configs(config: DictConfig, required_names: Iterable[str]) -> MethodConfigs:
    """Return the configs of any single ``ranker`` and ``model``, then those of the listed methods.

    ``required_names`` are keys of ``settings`` that must name a listed method.
    """
    configs: MethodConfigs = {}, {}
    unused = set(required_names)
    for kind, nodes in zip(("ranker", "model"), configs, strict=True):
        options = list(METHODS[kind])
        if kind in config:
            nodes[HydraConfig.get().runtime.choices[kind]] = config[kind]
        for text in validate_value(f"{kind}s", config[f"{kind}s"], Sequence[str]):
            if (name := require_name(text, options, f"{kind}s has no '{text}'.")) not in nodes:
                nodes[name] = _build_config(config, kind, name)
                unused.discard(name)
        if not nodes:
            raise InputError(f"{kind}s is empty. List some of {', '.join(options)}.")
    if unused:
        raise InputError(
            f"settings names {format_preview(sorted(unused))}, which is not among "
            f"{'the other ' if 'ranker' in config else ''}rankers or models."
        )
    return configs


def create_methods(configs: MethodConfigs, cohort: CohortInputs) -> list[dict[str, Any]]:
    """Return the rankers and the models, by name."""
    rankers = {name: create_configured_ranker(node, cohort) for name, node in configs[0].items()}
    return [rankers, {name: instantiate(node) for name, node in configs[1].items()}]


def _build_config(config: DictConfig, kind: str, name: str) -> Any:
    # Within the study's config, the method's links to its settings resolve.
    node = OmegaConf.structured(build_method_schema(kind, name), parent=config)
    try:
        node.merge_with(config.settings.get(name, {}))
    except (OmegaConfBaseException, ValueError, TypeError) as error:
        raise InputError(f"settings.{name}: {str(error).splitlines()[0]}") from None
    return node
