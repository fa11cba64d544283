"""Features of DNA sequences, as scikit-learn transformers that learn nothing from the data."""

from collections.abc import Sequence
from functools import reduce
from itertools import product
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags
from torch import Tensor

from tbio.estimator import Estimator
from tbio.execution.runtime import Runtime
from tbio.kernels.sequence.kmers import compute_kmer_frequencies, count_kmers, encode_kmers
from tbio.kernels.sequence.moments import ORDERS, compute_moment_features, compute_square_side
from tbio.preprocessing.dna import (
    AMINO_ACIDS,
    Sequences,
    encode_bases,
    extract_coding_regions,
    list_kmers,
    map_sequence_blocks,
    parse_sequences,
    translate_codons,
)

_Patterns = dict[str, tuple[Sequence[str], list[tuple[int, ...]]]]

# Groups of amino acids that often substitute for one another, and three singletons.
_AMINO_ACID_GROUPS = ("AST", "C", "DE", "FWY", "G", "HKR", "ILMV", "NQ", "P")


# Protein k-mer patterns: their alphabet, and the spacings that are counted together.
_AMINO_ACID_PATTERNS: _Patterns = {"amino_acid": (AMINO_ACIDS, [(0,)])}
_PEPTIDE_PATTERNS: _Patterns = {
    "pair": (AMINO_ACIDS, [(0, 1)]),
    "gapped_pair": (AMINO_ACIDS, [(0, 2), (0, 3), (0, 4)]),
    "triad": (_AMINO_ACID_GROUPS, [(0, 1, 2)]),
    "gapped_triad": (_AMINO_ACID_GROUPS, [(0, 1, 3), (0, 2, 3)]),
}


class SequenceEncoder(TransformerMixin, Estimator):
    """Base class of stateless transformers that encode each DNA or RNA sequence independently."""

    def fit(self, X: Sequences, y: object = None) -> Self:
        """Validate the parameters; nothing is learned.

        Parameters
        ----------
        X, y : object
            Ignored.

        Returns
        -------
        self
            The transformer.
        """
        self.check_settings()
        return self

    def transform(self, X: Sequences) -> NDArray[np.float64]:
        """Encode sequences as features.

        Parameters
        ----------
        X : str, sequence of str, Series or mapping
            DNA or RNA sequences.

        Returns
        -------
        ndarray of shape (n_sequences, n_features)
            The columns of `get_feature_names_out`.
        """
        return self.encode_sequences(parse_sequences(X)[1], Runtime.create(self.device))

    def encode_sequences(
        self, sequences: Sequence[bytes], runtime: Runtime, dtype: torch.dtype = torch.float64
    ) -> NDArray[Any]:
        self.check_settings()

        def encode_block(block: list[bytes]) -> NDArray[Any]:
            columns = self._compute_columns(block, runtime.device)
            return torch.cat(columns, 1).to(dtype).cpu().numpy()

        return np.array(map_sequence_blocks(encode_block, sequences, runtime))

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        return np.array(self._list_feature_names(), dtype=object)

    def _compute_columns(self, block: list[bytes], device: torch.device) -> list[Tensor]:
        raise NotImplementedError

    def _list_feature_names(self) -> list[str]:
        raise NotImplementedError

    def _require_sizes(self, parameter: str, largest: int) -> None:
        sizes = _as_sizes(getattr(self, parameter))
        is_valid = all(isinstance(size, Integral) and 1 <= int(size) <= largest for size in sizes)
        distinct = len(set(sizes)) == len(sizes)
        self._require(parameter, is_valid and distinct, f"different whole numbers up to {largest}")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = tags.target_tags.required = False
        tags.input_tags.two_d_array = tags.input_tags.allow_nan = False
        tags.input_tags.string = True
        return tags


def _as_sizes(setting: Any) -> list[int]:
    sizes: list[int] = np.ravel(setting).tolist()
    return sizes


class SequenceMoments(SequenceEncoder):
    """Encode DNA sequences as the moment features of PCDG-Pred (Malebary and Khan 2021).

    Parameters
    ----------
    word_sizes : int or sequence of int, default=(1,)
        Lengths of the non-overlapping k-mers used as symbols, up to 3. The default gives 102
        features, and ``(1, 2, 3)`` gives 522.
    alpha : float, default=0.0
        First parameter of the Hahn polynomials, above -1.
    beta : float, default=0.0
        Second parameter of the Hahn polynomials, above -1. With both at 0 the weight is uniform.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Examples
    --------
    >>> import tbio
    >>> tbio.SequenceMoments().transform(["ATGGCCAAGTAA", "ATGTTTGGCTGA"]).shape
    (2, 102)
    """

    def __init__(
        self,
        word_sizes: int | Sequence[int] = (1,),
        *,
        alpha: float = 0.0,
        beta: float = 0.0,
        device: str = "auto",
    ) -> None:
        self.word_sizes = word_sizes
        self.alpha = alpha
        self.beta = beta
        self.device = device

    def check_settings(self) -> None:
        self._require_sizes("word_sizes", 3)
        self._require("word_sizes", bool(_as_sizes(self.word_sizes)), "one or more sizes")
        for name, value in (("alpha", self.alpha), ("beta", self.beta)):
            is_valid = isinstance(value, Real) and -1 < value <= 1000
            self._require(name, is_valid, "above -1 and at most 1000")

    def describe(self) -> str:
        return f"{len(self._list_feature_names())} raw, central and Hahn moments and position sums"

    def _compute_columns(self, block: list[bytes], device: torch.device) -> list[Tensor]:
        columns = []
        for size in _as_sizes(self.word_sizes):
            lengths = [len(sequence) // size for sequence in block]
            bases = encode_bases(block, device, size * compute_square_side(max(lengths)) ** 2)
            symbols = encode_kmers(bases, size)
            columns.append(
                compute_moment_features(symbols, lengths, 4**size, self.alpha, self.beta)
            )
        return columns

    def _list_feature_names(self) -> list[str]:
        names = []
        for size in _as_sizes(self.word_sizes):
            matrices = product(("square", "prim", "rprim"), ("raw", "central", "hahn"), ORDERS)
            prefix = f"{size}mer_" * (size > 1)
            names += [f"{prefix}{matrix}_{kind}_{a}{b}" for matrix, kind, (a, b) in matrices]
            names += map("_".join, product(("frequency", "aapiv", "raapiv"), list_kmers(size)))
        return names


class SequenceComposition(SequenceEncoder):
    """Encode DNA sequences as log length and square-root k-mer frequencies.

    The square root stabilises the variance. Codons and peptides come from the coding region, whose
    log length is then a feature: the whole sequence if it has no internal stop codon, otherwise its
    longest open reading frame.

    Parameters
    ----------
    kmer_sizes : int or sequence of int, default=(1, 2, 3)
        Lengths of the overlapping nucleotide k-mers to count, up to 6.
    codons : bool, default=True
        Whether to count the 64 codons and the 20 amino acids.
    peptides : bool, default=False
        Whether to count 2,258 short protein patterns. They are pairs of amino acids and triads of
        their nine groups, both adjacent and gapped.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Examples
    --------
    >>> import tbio
    >>> encoder = tbio.SequenceComposition(kmer_sizes=1, codons=False)
    >>> encoder.transform(["ACGT"]).round(2).tolist()
    [[1.39, 0.5, 0.5, 0.5, 0.5]]
    """

    def __init__(
        self,
        kmer_sizes: int | Sequence[int] = (1, 2, 3),
        *,
        codons: bool = True,
        peptides: bool = False,
        device: str = "auto",
    ) -> None:
        self.kmer_sizes = kmer_sizes
        self.codons = codons
        self.peptides = peptides
        self.device = device

    def check_settings(self) -> None:
        self._require_sizes("kmer_sizes", 6)

    @property
    def _uses_coding_region(self) -> bool:
        return self.codons or self.peptides

    @property
    def _patterns(self) -> _Patterns:
        amino_acids = _AMINO_ACID_PATTERNS if self.codons else {}
        return amino_acids | (_PEPTIDE_PATTERNS if self.peptides else {})

    @property
    def _uses_full_sequence(self) -> bool:
        return bool(_as_sizes(self.kmer_sizes)) or not self._uses_coding_region

    def describe(self) -> str:
        parts = [
            "length",
            *(f"{size}-mers" for size in _as_sizes(self.kmer_sizes)),
            *["codons", "amino acids"] * self.codons,
            *["peptide patterns"] * self.peptides,
        ]
        return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))

    def _compute_columns(self, block: list[bytes], device: torch.device) -> list[Tensor]:
        regions, frequencies = [block] * self._uses_full_sequence, []
        if sizes := _as_sizes(self.kmer_sizes):
            tables = [count_kmers(encode_bases(block, device), range(max(sizes)), 4)]
            while tables[0].dim() > 2:
                tables.insert(0, tables[0].sum(-1))
            frequencies += [compute_kmer_frequencies(tables[size - 1]) for size in sizes]
        if self._uses_coding_region:
            parts, codons = extract_coding_regions(block, device)
            regions.append(parts)
            if self.codons:
                frequencies.append(compute_kmer_frequencies(count_kmers(codons, [0], 64)))
            for alphabet, spacings in self._patterns.values():
                protein = translate_codons(codons, alphabet)
                tables = [count_kmers(protein, offsets, len(alphabet)) for offsets in spacings]
                frequencies.append(compute_kmer_frequencies(reduce(torch.add, tables)))
        lengths = np.log([[len(sequence) for sequence in part] for part in regions]).T
        return [torch.tensor(lengths, device=device), *(part.sqrt_() for part in frequencies)]

    def _list_feature_names(self) -> list[str]:
        return [
            *["log_length"] * self._uses_full_sequence,
            *["log_coding_length"] * self._uses_coding_region,
            *(f"kmer_{word}" for size in _as_sizes(self.kmer_sizes) for word in list_kmers(size)),
            *[f"codon_{word}" for word in list_kmers(3)] * self.codons,
            *(
                f"{name}_{word}"
                for name, (alphabet, spacings) in self._patterns.items()
                for word in list_kmers(len(spacings[0]), alphabet, "-")
            ),
        ]
