"""Write docs/api.md from the docstrings of tbio's public names. Run it with ``make docs``."""

import inspect
import re
from pathlib import Path

from sklearn.base import BaseEstimator

import tbio
from tbio.predictor.expression import ExpressionPredictor
from tbio.studies.explain.study import Explanation
from tbio.studies.result import StudyResult

OUTPUT_PATH = Path(__file__).with_name("api.md")
_INTRODUCTION = """\
# API reference

`make docs` generates this page from the docstrings. Start with [Python](python.md) or the
[tutorial](tutorial.md). Estimators also have scikit-learn's methods."""
_FIELD_SECTIONS = ("Parameters", "Other Parameters", "Attributes", "Returns", "Raises")


def build_reference() -> str:
    """Return the Markdown of the whole page."""
    public = {name: getattr(tbio, name) for name in sorted(tbio.__all__, key=str.lower)}
    groups: dict[str, dict[str, object]] = {"Functions": {}, "Estimators": {}, "Other classes": {}}
    for name, value in public.items():
        title = "Other classes" if inspect.isclass(value) else "Functions"
        is_estimator = inspect.isclass(value) and issubclass(value, BaseEstimator)
        groups["Estimators" if is_estimator else title][name] = value
    results = [*_list_result_classes(StudyResult), Explanation, ExpressionPredictor]
    groups["Results"] = {result.__name__: result for result in results}
    blocks = [_INTRODUCTION]
    for title, members in groups.items():
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in members)
        blocks.append(f"**{title}:** {links}")
    for title, members in groups.items():
        blocks.append(f"## {title}")
        for name, value in members.items():
            blocks.append(f"### {name}")
            if name in public and value is not tbio.InputError and value is not tbio.Runtime:
                blocks.append(f"`tbio.{name}{_format_signature(value)}`")
            blocks += _format_docstring(value)
            for method_name, method in _list_documented_methods(value, title == "Results"):
                blocks.append(f"#### `{name}.{method_name}{_format_signature(method)}`")
                blocks += _format_docstring(method)
    return "\n\n".join(blocks) + "\n"


def _list_result_classes(base: type) -> list[type]:
    children = sorted(base.__subclasses__(), key=lambda child: child.__name__)
    return [base, *(result for child in children for result in _list_result_classes(child))]


def _list_documented_methods(owner: object, is_result: bool) -> list[tuple[str, object]]:
    """Return the methods for users: those with an example, and those that plot or predict."""
    if not inspect.isclass(owner) or issubclass(owner, BaseEstimator):
        return []
    prefixes = (
        "plot_",
        "predict",
        *["write_report"] * (owner in (StudyResult, Explanation)),
    ) * is_result
    return [
        (name, method)
        for name, method in inspect.getmembers(owner, inspect.isroutine)
        if name.startswith(prefixes) or (name[0] != "_" and ">>>" in (method.__doc__ or ""))
    ]


def _format_signature(function: object) -> str:
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
    ]
    return str(inspect.Signature(parameters))


def _format_docstring(documented: object) -> list[str]:
    """Convert a numpydoc docstring into Markdown blocks."""
    summary, *parts = re.split(r"^(.+)\n-{3,}\n", inspect.getdoc(documented), flags=re.MULTILINE)
    blocks = [summary.strip().replace("``", "`")]
    for heading, body in zip(parts[::2], map(str.strip, parts[1::2]), strict=True):
        if heading == "Examples":
            body = f"```pycon\n{body}\n```"
        elif heading in _FIELD_SECTIONS:
            body = "\n".join(map(_format_field, re.split(r"\n+(?=\S)", body.replace("``", "`"))))
        blocks += [f"**{heading}**", body]
    return blocks


def _format_field(text: str) -> str:
    header, _, description = text.partition("\n")
    name, _, annotation = header.partition(" : ")
    label = f"- `{name}` ({annotation})" if annotation else f"- `{name}`"
    return ": ".join(filter(None, [label, " ".join(description.split())]))


if __name__ == "__main__":
    OUTPUT_PATH.write_text(build_reference(), encoding="utf-8")
