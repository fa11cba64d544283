"""Association between discrete variables, from tables of joint counts.

A data row is packed into words, in which each state of each variable has its own bits. Adding
up the rows in which another variable has some state gives all joint counts with that state at
once. A variable's most frequent state is omitted: its counts follow from the margins.
"""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tbio.kernels.blocks import VECTOR_WIDTH, BlockExecutor
from tbio.kernels.columns import compare_elements, gather_flat

_EXACT_FLOAT_BITS = 24
# Integer multiples of this add exactly, so equal information ties exactly, on any device.
_QUANTUM = 2.0**-28
_BYTES_PER_COUNT = 32
_BYTES_PER_WORD, _BYTES_PER_RESULT = 16, 8
_MAX_CPU_BATCH_SIZE, _MAX_GPU_BATCH_SIZE = 32, 512


@dataclass(frozen=True, eq=False)
class DiscreteVariables:
    """``states[..., variables, n]``, numbered from 0. A leading axis holds folds."""

    states: Tensor
    by_class: Tensor  # [..., variables, states, classes]: the counts of the rows

    @classmethod
    def from_states(cls, states: Tensor, y: Tensor, executor: BlockExecutor) -> "DiscreteVariables":
        """Count ``states[..., variables, n]`` within each class of ``y[..., n]``; -1 is padding."""
        (lowest, highest), n_states = torch.stack(y.aminmax()).tolist(), int(states.max()) + 1
        table_size, class_cells = n_states * (highest + 2), y.int()[..., None, :] + 1

        def count_block(part: slice) -> Tensor:
            cells = torch.add(class_cells, states[..., part, :].int(), alpha=highest + 2)
            end = cells[..., 0].numel() * table_size
            starts = torch.arange(0, end, table_size, dtype=cells.dtype, device=y.device)
            cells += starts.view_as(cells[..., :1])
            counts = cells.flatten().bincount(minlength=end).view(*cells.shape[:-1], n_states, -1)
            return counts[..., 1:].int()

        variable_bytes = _BYTES_PER_COUNT * y.numel() * max(1, table_size // y.shape[-1])
        by_class = torch.cat(
            executor.map_blocks(count_block, states.shape[-2], variable_bytes, 1), -3
        )
        if lowest < 0:  # Padding takes the most frequent state, which no later sum reads.
            modal = by_class.sum(-1).argmax(-1, keepdim=True).to(states.dtype)
            states = states.where(class_cells > 0, modal)
        return cls(states, by_class)

    def __len__(self) -> int:
        return self.states.shape[-2]

    def __getitem__(self, chosen: Tensor) -> "DiscreteVariables":
        states = self.states.index_select(-2, chosen)
        return DiscreteVariables(states, self.by_class.index_select(-3, chosen))

    @cached_property
    def counts(self) -> Tensor:
        """The count of each state, as ``[..., variables, states]``."""
        return self.by_class.sum(-1, dtype=torch.int32)

    @cached_property
    def terms(self) -> Tensor:
        """c log2 c for every count c, as an integer multiple of `_QUANTUM`."""
        counts = torch.arange(self.states.shape[-1] + 1, device=self.states.device).double()
        return (counts * counts.clamp(min=1).log2() / _QUANTUM).round().long()

    @cached_property
    def margins(self) -> Tensor:
        """The sum of c log2 c over the state counts c, as ``[..., variables]``."""
        return gather_flat(self.terms, self.counts).sum(-1)

    def convert_to_bits(self, conditional_terms: Tensor, other_counts: Tensor) -> Tensor:
        """Return the mutual information ``[..., variables]`` with another variable.

        ``conditional_terms`` are the summed `terms` of the joint tables, less the `margins`.
        ``other_counts[..., states]`` counts the other variable's states.
        """
        sizes = other_counts.sum(-1, keepdim=True)
        entropy = self.terms[sizes] - gather_flat(self.terms, other_counts).sum(-1, keepdim=True)
        return (
            conditional_terms.add_(entropy).clamp_(min=0).double().div_(sizes.double() / _QUANTUM)
        )

    def compute_relevance(self) -> Tensor:
        """Return the plug-in mutual information with the class in bits, as ``[..., variables]``."""
        joint = gather_flat(self.terms, self.by_class).sum((-2, -1))
        return self.convert_to_bits(joint - self.margins, self.by_class[..., 0, :, :].sum(-2))

    def compute_association(self) -> Tensor:
        """Return Cramér's V with the class, as ``[folds, variables]``."""
        starts = torch.arange(len(self) + 1, device=self.states.device) * self.by_class.shape[2]
        by_fold = [compute_cramers_v(t.flatten(0, 1), starts, t[0].sum(0)) for t in self.by_class]
        return torch.stack(by_fold)


@dataclass(frozen=True)
class _StateBags:
    """The rows of a few variables in bags: one for each listed state, then one for each variable.

    The latter hold the states of a single row, which add nothing to the terms of a table.
    """

    folds: Tensor  # [variables]
    rows: Tensor  # among the rows of all folds
    starts: Tensor  # [bags]
    owner: Tensor  # [bags]
    counts: Tensor  # [bags]: of the listed states, then of the commonest

    @classmethod
    def from_variables(cls, variables: DiscreteVariables, folds: Tensor) -> "_StateBags":
        """Group the rows of ``variables.states[variables, n]``, from ``folds``, by state."""
        counts, states = variables.counts, variables.states
        modal_count, modal = counts.max(1, keepdim=True)
        owner, state = (counts.scatter(1, modal, 0) > 1).nonzero().T
        # With 32-bit indices, `index_add_` adds whole rows at a time.
        owners = torch.cat([owner, torch.arange(len(variables), device=owner.device)]).int()
        bags = torch.arange(len(owners), dtype=torch.int32, device=owner.device)
        bag_of_state = bags[len(owner) :, None].repeat(1, counts.shape[1])
        bag_of_state[owner, state] = bags[: len(owner)]
        variable, row = compare_elements(torch.ne, states, modal.to(states.dtype)).nonzero().T
        bag, order = bag_of_state[variable, states[variable, row].long()].sort(stable=True)
        listed = torch.cat([counts[owner, state], modal_count[:, 0]])
        row += folds[variable] * states.shape[1]
        return cls(folds, row[order], torch.searchsorted(bag, bags), owners, listed)


class MutualInformation:
    """Mutual information of ``requested`` variables with ``batch_size`` others of each fold."""

    def __init__(
        self, variables: DiscreteVariables, requested: Tensor, executor: BlockExecutor
    ) -> None:
        self._variables, self._executor = variables, executor
        state_counts = variables.counts.count_nonzero(-1).view(-1, len(variables))
        n_states, order = state_counts.amax(0)[requested].sort(stable=True)
        self._order, sizes, n_folds = requested[order], n_states.cpu(), len(state_counts)
        mean_states, fold_bytes = ceil(sizes.double().mean()), executor.chunk_bytes // n_folds
        tables = fold_bytes // (_BYTES_PER_COUNT * VECTOR_WIDTH * mean_states**2)
        results = fold_bytes // (_BYTES_PER_RESULT * len(variables))
        limit = _MAX_CPU_BATCH_SIZE if requested.is_cpu else _MAX_GPU_BATCH_SIZE
        self.batch_size = max(1, min(limit, tables, results))

        # Variables with about as many states share a block, in which they are padded alike.
        blocks, word_bytes = [], _BYTES_PER_WORD * variables.states.shape[-1]
        lengths = (sizes**3).double().frexp()[1].unique_consecutive(return_counts=True)[1].tolist()
        for run, members in zip(sizes.split(lengths), self._order.split(lengths), strict=True):
            counted = _BYTES_PER_COUNT * self.batch_size * mean_states * int(run[-1])
            parts = executor.partition_range(len(run), n_folds * max(counted, word_bytes))
            blocks += [members[part] for part in parts]
        packed = executor.map(lambda part: _PackedBlock.from_variables(variables[part]), blocks)
        self._blocks = list(packed)

    def __call__(self, others: Tensor) -> Tensor:
        """Return ``[others, variables]`` in bits; undefined for variables not requested.

        Each of ``others`` is ``fold * variables + variable``, and meets the variables of its fold.
        """
        variables, terms = self._variables, self._variables.terms
        folds = others // len(variables)
        flat = DiscreteVariables(variables.states.flatten(0, -2), variables.by_class.flatten(0, -3))
        bags = _StateBags.from_variables(chosen := flat[others], folds)
        sums = self._executor.map(lambda block: block.sum_joint_terms(bags, terms), self._blocks)
        joint = variables.margins.neg().view(-1, len(variables)).index_select(0, folds)
        joint.scatter_add_(1, self._order.expand(len(others), -1), torch.cat(list(sums), 1))
        return variables.convert_to_bits(joint, chosen.counts)


@dataclass(frozen=True)
class _PackedBlock:
    """Some variables, with as many bits for each listed state as its largest count needs."""

    words: Tensor  # [folds * n, words * variables], integers in single precision
    totals: Tensor  # [folds, words, variables]: the sum of all rows
    word: Tensor  # [listed states]
    shift: Tensor  # [listed states, 1]
    mask: Tensor  # [listed states, 1]

    @classmethod
    def from_variables(cls, variables: DiscreteVariables) -> "_PackedBlock":
        """Pack the state indicators of ``variables`` into bit fields."""
        counts, states = variables.counts.sort(dim=-1, descending=True, stable=True)
        fields, word, shift = [], 0, 0
        for bits in map(int.bit_length, filter(None, counts.flatten(0, -2).amax(0)[1:].tolist())):
            if shift + bits > _EXACT_FLOAT_BITS:
                word, shift = word + 1, 0
            fields.append((word, shift, (1 << bits) - 1))
            shift += bits
        values = variables.states.mT.to(torch.float32, memory_format=torch.contiguous_format)
        values = values.view(-1, *values.shape[-2:])
        words = values.new_zeros(*values.shape[:2], word + 1, len(variables))
        listed = states.movedim(-1, 0)[1 : len(fields) + 1].float().contiguous()
        for (word, shift, _), state in zip(fields, listed.unsqueeze(-2), strict=True):
            words[:, :, word].add_(compare_elements(torch.eq, values, state), alpha=1 << shift)
        in_word, shifts, masks = counts.new_tensor(fields).view(-1, 3).T.contiguous()
        rows, totals = words.flatten(2).flatten(0, 1), words.sum(1).int()
        return cls(rows, totals, in_word, shifts[:, None], masks[:, None])

    def sum_joint_terms(self, others: _StateBags, terms: Tensor) -> Tensor:
        """The sum of ``terms`` over each table of joint counts: ``[others, variables]``."""
        bags = embedding_bag(others.rows, self.words, others.starts, mode="sum").int()
        packed = bags.view(len(bags), *self.totals.shape[1:])
        modal = self.totals.index_select(0, others.folds)
        packed[-len(modal) :] = modal.index_add_(0, others.owner, packed, alpha=-1)
        joint = packed.index_select(1, self.word).bitwise_right_shift_(self.shift)
        joint &= self.mask
        remaining = others.counts[:, None] - joint.sum(1, dtype=torch.int32)
        by_state = gather_flat(terms, joint).sum(1).add_(gather_flat(terms, remaining))
        sums = by_state.new_zeros(len(modal), by_state.shape[1])
        return sums.index_add_(0, others.owner, by_state)


def compute_cramers_v(counts: Tensor, starts: Tensor, class_sizes: Tensor) -> Tensor:
    """Cramér's V of each variable with the class, from ``counts[states, classes]``.

    ``starts[variables + 1]`` holds the first state of each variable. Rows that a variable's states
    lack make one more state.
    """

    def compute_terms(table: Tensor) -> Tensor:
        totals = table.sum(1)
        terms = (table.square() / class_sizes).nansum(1) / totals, totals / totals
        return torch.stack(terms, 1).nan_to_num_()

    def sum_states(values: Tensor) -> Tensor:  # Unlike `index_add_`, deterministic on CUDA
        return torch.segment_reduce(values, "sum", offsets=starts, unsafe=True)

    counts = counts.double()
    sums = compute_terms(class_sizes - sum_states(counts)) + sum_states(compute_terms(counts))
    degrees_of_freedom = sums[:, 1].clamp(max=(class_sizes > 0).sum()) - 1
    squared = (sums[:, 0] - 1).clamp(min=0) / degrees_of_freedom.clamp(min=1)
    return squared.sqrt() * (degrees_of_freedom > 0)
