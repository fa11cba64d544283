"""The list of settings in ``--help``."""

import json
from itertools import chain

from omegaconf import DictConfig, OmegaConf

from tbio.cli.schemas import STUDIES, list_parameters
from tbio.registry import METHODS

_COLUMN = 36  # of the descriptions


def describe_settings(*, _root_: DictConfig) -> str:
    """Return a line for each key of the composed experiment, with its value and description."""
    study = STUDIES[_root_.study]
    descriptions = {item.key: item.description for item in study.list_declarations()}
    for kind in study.DEFAULT_METHODS:
        if method := METHODS[kind].get(_root_.hydra.runtime.choices[kind]):
            parameters = [item for item in list_parameters(method) if item.path]
            descriptions |= {f"{kind}.{item.key}": item.description for item in parameters}
    # The top-level keys come first.
    lines: dict[str, list[str]] = {"": []}
    for key, description in descriptions.items():
        group, _, name = key.rpartition(".")
        value = OmegaConf.select(_root_, key)
        value = OmegaConf.to_container(value) if OmegaConf.is_config(value) else value
        text = json.dumps(value, separators=(",", ":")).replace('"', "")
        setting = f"{'  ' if group else ''}{name}: {text} "
        lines.setdefault(group, [f"{group}:"]).append(f"{setting:{_COLUMN}}# {description}")
    # Hydra passes the text through string.Template.
    return "\n".join(chain(*lines.values())).replace("$", "$$")
