"""The types of ``y`` that users construct. They import no PyTorch, so that readers load quickly."""

from dataclasses import dataclass

from numpy.typing import ArrayLike


@dataclass(frozen=True, eq=False)
class Survival:
    """Right-censored survival, as the ``y`` of a study or an estimator.

    Parameters
    ----------
    time : array-like of shape (n_samples,)
        Follow-up times, in any unit. A study matches a Series to a DataFrame by id.
    event : array-like of shape (n_samples,)
        Whether the follow-up ended in the event: 0/1, 1/2, booleans, or words such as "dead".
    event_label : object, default=None
        The value of ``event`` that marks an event, if the coding is ambiguous.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X = np.random.default_rng(0).normal(size=(60, 5))
    >>> y = tbio.Survival(time=np.exp(-X[:, 3]), event=np.arange(60) % 3 > 0)
    >>> int(tbio.Filter().fit(X, y).order_[0])
    3
    """

    time: ArrayLike
    event: ArrayLike
    event_label: object = None


@dataclass(frozen=True, eq=False)
class Continuous:
    """A measurement or an ordinal grade, as the ``y`` of a study or an estimator.

    Parameters
    ----------
    values : array-like of shape (n_samples,)
        Numbers, or an ordered categorical, whose categories count as 0, 1, 2 and so on. A study
        matches a Series to a DataFrame by id.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X = np.random.default_rng(0).normal(size=(60, 5))
    >>> int(tbio.Filter().fit(X, tbio.Continuous(2 * X[:, 3])).order_[0])
    3
    """

    values: ArrayLike


Target = ArrayLike | Survival | Continuous
