"""The one list of rankers and models.

An entry gives a method its name in Python and on the command line, its Hydra schema, its
name in saved models, and its case in the estimator checks.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from inspect import signature
from pkgutil import resolve_name
from typing import Any

from tbio.errors import InputError


@dataclass(frozen=True)
class Method:
    """An estimator class, by its path within ``tbio``, which is imported on first use."""

    path: str
    # Arguments that differ from the class's defaults.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # Parameters that default to a study setting, where the study has it.
    links: Mapping[str, str] = field(default_factory=dict)
    # Parameters that have no effect, given `arguments`.
    unused: tuple[str, ...] = ()

    def get_link(self, parameter: str) -> str | None:
        """Return the name of the study setting that ``parameter`` defaults to, if any."""
        return self.links.get(parameter, parameter if parameter == "random_state" else None)

    def import_class(self) -> Any:
        return resolve_name(f"tbio.{self.path}")


_FILTER_PARAMETERS = {"one_r": ("min_bucket", "random_state"), "relieff": ("n_neighbors",)}
FILTERS = (
    "correlation",
    "chi2",
    "info_gain",
    "gain_ratio",
    "symmetrical_uncertainty",
    "one_r",
    "relieff",
)


def _define_filter(name: str) -> Method:
    others = [used for other, used in _FILTER_PARAMETERS.items() if other != name]
    return Method("rankers.filters.Filter", {"method": name}, unused=sum(others, ()))


METHODS: dict[str, dict[str, Method]] = {
    "ranker": {
        **{name: _define_filter(name) for name in FILTERS},
        "aggregate": Method("rankers.aggregate.RankAggregate"),
        "distill": Method("rankers.distill.Distill"),
        "lasso": Method("rankers.lasso.LassoRanker"),
        "mcfs": Method("rankers.mcfs.MCFS"),
        "mrmr": Method("rankers.mrmr.MRMR", links={"picks": "max_features"}),
        "netrank": Method("rankers.netrank.NetRank", {"max_p": 0.01}),
        "netrank_published": Method(
            "rankers.netrank.NetRank", {"max_p": 0.01, "as_published": True}
        ),
    },
    "model": {
        "dagging": Method("models.dagging.Dagging"),
        "forest": Method("models.forest.RandomForest"),
        "knn": Method("models.knn.KNN"),
        "lasso": Method("models.lasso.Lasso", unused=("outcome",)),
        "logistic": Method("models.logistic.Logistic", links={"C": "logistic_c"}),
        "mlp": Method("models.mlp.MLP"),
        "naive_bayes": Method("models.naive_bayes.NaiveBayes"),
        "ridge": Method("models.ridge.Ridge", unused=("outcome",)),
        "svm": Method("models.svm.SVM"),
        "tree": Method("models.tree.DecisionTree"),
    },
    "moments": {"pcdg": Method("preprocessing.sequence.SequenceMoments")},
}


def create_method(kind: str, name: str, settings: Mapping[str, Any] | None = None) -> Any:
    """Instantiate a registered method, taking its linked parameters from a study's ``settings``."""
    if (method := METHODS[kind].get(name.lower())) is None:
        raise InputError(f"There is no {kind} '{name}'. Use one of {', '.join(METHODS[kind])}.")
    estimator_class, arguments = method.import_class(), dict(method.arguments)
    for parameter in signature(estimator_class).parameters:
        if settings and (link := method.get_link(parameter)) and link in settings:
            arguments[parameter] = settings[link]
    return estimator_class(**arguments)


def find_method_name(kind: str, estimator: Any) -> str | None:
    """Return the registered name of ``estimator``, or None if its class is not registered."""
    path = f"{type(estimator).__module__}.{type(estimator).__name__}"
    matches = {
        name: sum(getattr(estimator, key) == value for key, value in method.arguments.items())
        for name, method in METHODS[kind].items()
        if path == f"tbio.{method.path}"
    }
    return max(matches, key=matches.__getitem__, default=None)
