"""The order of a label's classes, and which of two is the positive one."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.data.names import require_name
from tbio.errors import DataError

MAX_CLASSES = 20

_REFERENCE = re.compile(
    r"(adj(acent)?)?normals?|adj(acent)?|healthy|controls?|ctrl|ctl|con|nat|paracancer\w*|"
    r"paratumou?r\w*|peritumou?r\w*|uninvolved|vehicle|placebo|mock|sham|dmso"
)
_NEGATION = re.compile(r"no|non|not|never|without|none|neg|negative|false|absent|free|ned")
_FAVOURABLE = re.compile(
    r"benign|low(er)?|early|primary|locali[sz]ed|superficial|indolent|mild|good|favou?rable|"
    r"remission|cured|stable|mss|alive|living|surviv(ors?|ed)|censored|wild(type)?|wt|intact|"
    r"parental|naive|baseline|pre|before"
)
_CONDITION = re.compile(
    r"tumou?r\w*|\w*cancer\w*|\w+omas?|leuka?emia|malignan\w+|neoplas\w+|disease\w*|cases?|"
    r"patients?|lesion\w*|abnormal|affected|infected|treated|mut|muta\w+|amplified|deleted|tnbc|"
    r"high(er)?|late|advanced|poor|severe|positive|pos|yes|true|present|event"
)
_PROGRESSION = re.compile(
    r"metasta\w+|relaps\w+|recur\w+|progress\w+|invasive|refractory|dead|death|deceased|died"
)
# The first pattern that matches a word of a class name gives its score. Higher is more positive.
_SCORES = ((_REFERENCE, -3), (_NEGATION, -2), (_FAVOURABLE, -1), (_PROGRESSION, 2), (_CONDITION, 1))
_REWRITES = (
    (r"triple[\W_]*neg(ative)?", " tnbc "),
    (r"(?<![^\W_])(para|peri)[\W_]+", r"\1"),
    (r"[-\u2212](?=\W*$|\s|/)(?<!\s.)", " negative "),
    (r"\+", " positive "),
    (r"^n$", "no"),
    (r"^y$", "yes"),
)


def _split_words(name: object) -> list[str]:
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", str(name)))
    text = text.strip().casefold()
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    return re.findall(r"[^\W_]+", text)


def _score_word(word: str) -> int:
    return next((score for pattern, score in _SCORES if pattern.fullmatch(word)), 0)


def _score_class(name: object, other_name: object = "") -> int:
    """The evidence that ``name`` is the positive class, from the words that set it apart."""
    other_words, words = _split_words(other_name), []
    for word in _split_words(name):
        stems = [word[len(prefix) :] for prefix in ("non", "no", "un") if word.startswith(prefix)]
        stems += [word.removesuffix("free")] * word.endswith("free")
        stem = next((s for s in stems if len(s) > 2 and (s in other_words or _score_word(s))), None)
        words += [word] if stem is None else ["non", stem]
    scores = set()
    remaining = iter(zip(words, [*words[1:], ""], strict=False))
    for word, next_word in remaining:
        if word in ("no", "non", "not") and _score_word(next_word) in (-3, -1):
            # "non-survivor" and "no remission" name the condition.
            scores.add(1)
            next(remaining)
        elif word not in other_words:
            scores.add(_score_word(word))
    return min(scores) if min(scores, default=0) < 0 else max(scores, default=0)


def is_reference_class(name: object) -> bool:
    """Whether ``name`` denotes normal tissue, a control or the absence of a condition."""
    return _score_class(name) <= -2


def infer_positive_index(classes: Sequence[object] | NDArray[Any]) -> int | None:
    """The index of the positive one of two ``classes``, or None if their names do not decide."""
    first, second = pd.to_numeric(pd.Series(list(map(str, classes))), errors="coerce")
    if np.isnan(first) or np.isnan(second):
        first, second = _score_class(*classes), _score_class(*classes[::-1])
    return None if first == second else int(second > first)


def encode_classes(
    labels: NDArray[Any], positive_label: object = None
) -> tuple[NDArray[Any], NDArray[np.intp]]:
    """The sorted classes, with the positive one of two second, and each label's index in them."""
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) < 2:
        raise DataError(f"The label has only one class, '{classes[0]}'; two or more are needed.")
    # Numbers read from a file are text, and must sort as they do when given as numbers.
    numbers = pd.to_numeric(pd.Series(classes.astype(str)), errors="coerce").to_numpy()
    order = np.arange(len(classes)) if np.isnan(numbers).any() else numbers.argsort(kind="stable")
    if positive_label is not None:
        name = require_name(positive_label, classes, f"The label has no class '{positive_label}'.")
        if len(classes) > 2:
            raise DataError(
                f"positive_label needs two classes, not {len(classes)}. Relabel the others as one."
            )
        order = np.array([1, 0] if str(classes[0]) == name else [0, 1])
    elif len(classes) == 2 and infer_positive_index(classes) == 0:
        order = np.array([1, 0])
    return classes[order], order.argsort()[codes]
