"""The leukaemia training set of Golub et al. (Science 1999)."""

from pathlib import Path

import pandas as pd

from tbio.io.expression import read_expression
from tbio.io.samples import read_samples

_DIRECTORY = Path(__file__).resolve().parents[1] / "data"
EXPRESSION_FILE, SAMPLES_FILE = _DIRECTORY / "golub.tsv.gz", _DIRECTORY / "golub.samples.tsv"
CREDIT = (
    "The bundled example: the leukaemia training set of Golub et al. (Science 1999), "
    "as preprocessed in Bioconductor's multtest package."
)


def load_golub() -> tuple[pd.DataFrame, "pd.Series[str]"]:
    """Load the bundled leukaemia cohort of Golub et al. (Science 1999).

    Returns
    -------
    X : pandas.DataFrame of shape (38, 3051)
        Standardised log expression, with samples in rows.
    y : pandas.Series
        The class of each sample, ``"ALL"`` or ``"AML"``.

    Examples
    --------
    >>> import tbio
    >>> X, y = tbio.load_golub()
    >>> y.value_counts().to_dict()
    {'ALL': 27, 'AML': 11}
    """
    return read_expression(EXPRESSION_FILE), read_samples(SAMPLES_FILE)["class"]
