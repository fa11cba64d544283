"""Hydra schemas, derived from the settings classes and from the estimators' signatures."""

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import field, make_dataclass
from functools import cache
from pathlib import Path
from typing import Any

from hydra.core.config_store import ConfigStore

import tbio
from tbio.registry import METHODS, Method
from tbio.settings.base import Declaration
from tbio.settings.common import StudySettings
from tbio.settings.consensus import ConsensusCommand
from tbio.settings.prioritize import PrioritizeCommand
from tbio.settings.sequence import SequenceCommand
from tbio.settings.signature import CompareCommand, SignatureCommand
from tbio.settings.validation import list_alternatives, split_annotation

STUDIES: dict[str, type[StudySettings]] = {
    "signature": SignatureCommand,
    "compare": CompareCommand,
    "prioritize": PrioritizeCommand,
    "consensus": ConsensusCommand,
    "sequence": SequenceCommand,
}
# Estimator parameters that a study sets itself, or ignores.
_SET_BY_STUDY = ("self", "k", "device", "class_weight", "probability")
_PRIMITIVES = {"int": int, "float": float, "bool": bool, "str": str}


def list_all_declarations() -> list[Declaration]:
    """Return the settings of all studies."""
    return [item for study in STUDIES.values() for item in study.list_declarations()]


def register_schemas() -> None:
    """Store each study as ``NAME_schema``, and each registered method as an option of its kind."""
    store = ConfigStore.instance()
    # Hydra would deep-copy the whole store for each lookup.
    vars(store)["__deepcopy__"] = lambda memo: store
    for name, study in STUDIES.items():
        groups = [{f"/{kind}": option} for kind, option in study.DEFAULT_METHODS.items()]
        leaves = [
            Declaration((), "defaults", Any, ["_self_", *groups], ""),
            Declaration((), "study", str, name, ""),
            *study.list_declarations(),
            *(Declaration((), kind, Any, None, "") for kind in study.DEFAULT_METHODS),
        ]
        store.store(f"{name}_schema", _build_schema(name, leaves), package="_global_")
    for kind, methods in METHODS.items():
        for name in methods:
            store.store(name, build_method_schema(kind, name), group=kind)


def build_method_schema(kind: str, name: str) -> type:
    """Return the schema of a registered method."""
    return _build_schema(name, list_parameters(METHODS[kind][name]))


def _build_schema(name: str, declarations: Iterable[Declaration], depth: int = 0) -> type:
    """Return a dataclass with a field for each key's component number ``depth``."""
    groups: dict[str, list[Declaration]] = {}
    for item in declarations:
        groups.setdefault(item.key.split(".")[depth], []).append(item)
    schema_fields = []
    for key, members in groups.items():
        if members[0].key.count(".") > depth:
            schema = _build_schema(key, members, depth + 1)
            schema_fields.append((key, schema, field(default_factory=schema)))
        else:
            schema_fields.append((key, *_build_field(members[0])))
    return make_dataclass(name, schema_fields)


def _build_field(item: Declaration) -> tuple[Any, Any]:
    """Return the type that OmegaConf converts to (a primitive, or else Any) and the default."""
    types = {split_annotation(member)[0] for member in list_alternatives(item.annotation)}
    primitive, *others = types - {type(None)}
    annotation = Any if others or primitive not in _PRIMITIVES.values() else primitive
    default = dict(item.default) if isinstance(item.default, Mapping) else item.default
    default = list(default) if isinstance(default, tuple) else default
    optional = annotation | None if type(None) in types and annotation is not Any else annotation
    return optional, field(default_factory=lambda: default)


def list_parameters(method: Method) -> list[Declaration]:
    """Read an estimator's parameters from its source, since importing it takes seconds."""
    module, _, class_name = method.path.rpartition(".")
    definition = _find_definition(_parse_module(module), class_name)
    arguments = _find_definition(definition, "__init__").args
    keys = {item.name: item.key for item in list_all_declarations()}
    parameters = [
        Declaration((), "_target_", str, f"tbio.{method.path}", ""),
        Declaration((), "_convert_", str, "all", ""),
    ]
    for argument, default_node in zip(
        [*arguments.args[1:], *arguments.kwonlyargs],
        [*arguments.defaults, *arguments.kw_defaults],
        strict=True,
    ):
        name = argument.arg
        if name in (*_SET_BY_STUDY, *method.unused) or not default_node or not argument.annotation:
            continue
        default = method.arguments.get(name, ast.literal_eval(default_node))
        if link := method.get_link(name):
            default = f"${{oc.select:{keys[link]},{default}}}"
        type_name, optional, _ = ast.unparse(argument.annotation).partition(" | None")
        annotation: Any = _PRIMITIVES.get(type_name, Any)
        description = _find_description(ast.get_docstring(definition) or "", name)
        annotation = annotation | None if optional else annotation
        parameters.append(Declaration((name,), name, annotation, default, description))
    return parameters


@cache
def _parse_module(module: str) -> ast.Module:
    path = Path(tbio.__file__).parent.joinpath(*module.split(".")).with_suffix(".py")
    return ast.parse(path.read_bytes())


def _find_definition(parent: Any, name: str) -> Any:
    """Return the node of the class or function ``name`` in a module's or a class's node."""
    return next(node for node in parent.body if getattr(node, "name", None) == name)


def _find_description(docstring: str, parameter: str) -> str:
    """Return the first sentence of a parameter's numpydoc entry."""
    entry = re.search(rf"(?m)^(?:\w+, )*{parameter}(?:, \w+)* : .*\n((?: +.*\n?)+)", docstring)
    text = " ".join(entry[1].split()) if entry else ""
    return re.split(r"(?<=\.) (?=[A-Z`])", text)[0].replace("``", "")
