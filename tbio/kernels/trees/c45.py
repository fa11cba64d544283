"""C4.5's way to split and prune trees, for many nodes at once.

With S(n, l) = n H(l / n), cutting a node of N rows after L gains
``S(N, L) - sum over classes of S(N_c, L_c)`` bits, and S(N, L) is its split information.
Entropies are fixed-point table look-ups, so a split depends on neither the batch nor the device.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.columns import accumulate_columns_, compare_elements, gather_flat, sort_columns_
from tbio.kernels.trees.growth import Level, RankedFeatures, Splits, TreeGrower, TreePlan

MIN_LEAF, _LARGEST_MIN_LEAF = 2, 25
_GAIN_TOLERANCE, _RATIO_TOLERANCE, _MEAN_GAIN_SLACK = 1e-6, 1e-6, 1e-3
_CONFIDENCE, _CONFIDENCE_Z = 0.25, 0.6744897501960817
_PRUNING_SLACK = 0.1
# With two classes a cut is one of four symbols: the class before it, and whether it is allowed.
_SYMBOLS, _MAX_RUN_LENGTH = 4, 4
# The measured cost of a cut without tables, in table cells plus look-ups.
_SINGLE_CUT_COST = 1


class C45Grower(TreeGrower):
    """Splits by gain ratio. The highest ``priority[draws, columns]``, from 1, wins a tie.

    The numbers of training rows of all trees have the same bit length.
    """

    def __init__(
        self, features: RankedFeatures, plan: TreePlan, priority: Tensor, tile_cells: int
    ) -> None:
        super().__init__(features, plan, tile_cells // features.keys.itemsize)
        max_rows = int(plan.members[:, : plan.n_train].sum(1).max())
        self._priority, self._position_bits = priority.float(), max_rows.bit_length()
        self._last_position = (1 << self._position_bits) - 1
        self._unit = 1 << (30 - 2 * self._position_bits)
        counts = torch.arange(max_rows + 1, dtype=torch.float64, device="cpu")
        n_log_n = torch.xlogy(counts, counts) / counts.new_tensor(2.0).log()
        right = (counts[:, None] - counts).long()
        bits = (n_log_n[:, None] - (n_log_n + n_log_n[right.abs()])) * (right >= 0)
        tables = (torch.cat([bits, counts.clamp(min=1).log2()[None]]) * self._unit).round().int()
        tables = tables.to(priority.device)
        self._entropy, self._cut_penalty = tables[:-1] << self._position_bits, tables[-1]
        self._split_information = tables[:-1].clamp(min=1).float()

    def _can_split(self, tree: Tensor, class_counts: Tensor, depth: int) -> Tensor:
        # No leaf is small enough to isolate one stray row, so such a split would be collapsed.
        sizes = class_counts.sum(1)
        return (sizes - class_counts.amax(1) >= MIN_LEAF) & (sizes >= 2 * MIN_LEAF)

    def _split_nodes(self, tree: Tensor, members: Tensor, class_counts: Tensor) -> Splits:
        by_tile = [
            self._split_tile(sort_columns_(keys), class_counts[tile], tree[tile])
            for tile, keys in self._iterate_tiles(tree, members, class_counts)
        ]
        return Splits(*map(torch.cat, zip(*by_tile, strict=True)))

    def _find_last_left_ranks(self, splits: Splits, train_ranks: Tensor) -> Tensor:
        """Return the rank of the tree's largest training value that is not above the midpoint."""
        below, above, midpoint = self.features.compute_midpoints(splits)
        values = self.features.get_values(splits.feature[:, None], train_ranks)
        is_left = values.le_(midpoint.minimum(above.nextafter(below))[:, None]).int()
        return is_left.to(train_ranks.dtype).mul_(train_ranks).amax(1)

    def _split_tile(self, keys: Tensor, class_counts: Tensor, tree: Tensor) -> Splits:
        """Split each node of ``keys[rows, nodes, columns]``, which are sorted down the rows."""
        sizes, n_classes = class_counts.sum(1, keepdim=True).int(), class_counts.shape[1]
        min_leaf = (sizes / (10 * n_classes)).clamp(MIN_LEAF, _LARGEST_MIN_LEAF)
        classes, allowed = self._find_allowed_cuts(keys[: 1 - MIN_LEAF], sizes, min_leaf)
        penalty = gather_flat(self._cut_penalty, allowed.sum(0, dtype=keys.dtype).int())
        best = self._score_cut_runs(classes, allowed, class_counts) if n_classes == 2 else None
        if best is None:
            best = self._score_single_cuts(classes, allowed, class_counts)
        gain = (best >> self._position_bits).sub_(penalty)
        left_size = best.bitwise_not_().bitwise_and_(self._last_position).clamp_(max=len(allowed))

        useful = compare_elements(torch.gt, gain, (sizes * (_GAIN_TOLERANCE * self._unit)).int())
        useful_count = useful.sum(1, keepdim=True, dtype=useful.dtype).clamp_(min=1)
        mean = gain.mul_(useful).sum(1, keepdim=True) // useful_count
        floor = (mean - (sizes * (_MEAN_GAIN_SLACK * self._unit)).long()).int()
        gain *= torch.ge(gain, floor, out=useful)
        ratio = gain / gather_flat(self._split_information, left_size + sizes * len(self._entropy))
        score = ratio.amax(1, keepdim=True)
        priority = self._priority.index_select(0, self.plan.draw_of_tree[tree])
        column = ratio.ge_(score - _RATIO_TOLERANCE).mul_(priority).argmax(1)

        node = torch.arange(len(column), device=keys.device)
        cut = left_size[node, column].clamp_(min=1)
        ranks = keys[torch.stack([cut - 1, cut]), node, column].long() >> self.features.class_bits
        return Splits(column, score[:, 0], *ranks)

    def _compute_node_entropies(self, class_counts: Tensor, cut_count: int) -> Tensor:
        """Return S(N, L) ``[cuts, nodes, 1]``, with the position of the cut in the low bits.

        One maximum then finds the best cut, the lowest on ties.
        """
        left = torch.arange(1, cut_count + 1, dtype=torch.int32, device=class_counts.device)
        entropies = self._entropy[class_counts.sum(1), 1 : cut_count + 1]
        return entropies.add_(self._last_position - left).T[..., None]

    def _score_cut_runs(
        self, classes: Tensor, allowed: Tensor, class_counts: Tensor
    ) -> Tensor | None:
        """Look up the best of each run of cuts, by its symbols and the rows of class 1 before it.

        Adjacent nodes with equal ``class_counts`` share tables. Returns None if too few do.
        """
        is_new = pad(class_counts.diff(dim=0).any(1), (1, 0), value=True)
        distinct, table_of_node = class_counts[is_new], is_new.cumsum(0) - 1
        width, cells_per_cut = int(distinct[:, 1].max()) + 1, allowed[0].numel()
        lengths, table_cost = range(1, _MAX_RUN_LENGTH + 1), len(distinct) * width / cells_per_cut
        cost, length = min(((table_cost * _SYMBOLS**size + 1) / size, size) for size in lengths)
        if cost > _SINGLE_CUT_COST:
            return None
        tables = self._build_run_tables(distinct, len(allowed), length, width)

        symbols = allowed.add_(classes, alpha=2)
        codes = symbols[::length].mul_(_SYMBOLS ** (length - 1))
        for cut in range(1, length):
            later = symbols[cut::length]
            codes[: len(later)].add_(later, alpha=_SYMBOLS ** (length - 1 - cut))
        by_run = classes[: (len(codes) - 1) * length].unflatten(0, (-1, length))
        # Padding counts as class 1, and would lead out of the table.
        ones = accumulate_columns_(by_run.sum(1, dtype=classes.dtype)).clamp_(max=width - 1)
        starts = torch.arange(0, tables.numel(), tables[0, 0].numel(), device=tables.device).int()
        cells = codes.int().add_(starts.view(len(codes), -1)[:, table_of_node, None])
        cells[1:].add_(ones.int(), alpha=_SYMBOLS**length)
        return gather_flat(tables, cells).amax(0)

    def _build_run_tables(
        self, class_counts: Tensor, cut_count: int, length: int, width: int
    ) -> Tensor:
        """Return the best score of ``length`` cuts: ``[runs, nodes, ones before, symbols]``."""
        entropy, device = self._entropy, class_counts.device
        ones = torch.arange(width + length, device=device).clamp_(max=len(entropy) - 1)
        zeros = (torch.arange(1, cut_count + 1, device=device)[:, None, None] - ones).abs_()
        by_class = entropy[class_counts[:, :1], zeros] + entropy[class_counts[:, 1:], ones]
        scores = self._compute_node_entropies(class_counts, cut_count) - by_class
        scores = pad(scores, (0, 0, 0, 0, 0, -cut_count % length))[..., None]
        tables = torch.zeros_like(scores[::length])
        # Each step adds the two bits of one cut, above those of the cuts after it.
        for cut in reversed(range(length)):
            if_allowed = tables.maximum(scores[cut::length, :, : tables.shape[2]])
            tables = torch.cat([tables, if_allowed], 3)
            tables = torch.cat([tables[:, :, :-1], tables[:, :, 1:]], 3)
        return tables

    def _score_single_cuts(self, classes: Tensor, allowed: Tensor, class_counts: Tensor) -> Tensor:
        """Add up what each row changes, which is the term of its own class alone."""
        ends = class_counts.cumsum(1)
        starts = ends - class_counts
        # The 1-based index of each row if the node's rows were sorted by class first.
        row_index, in_class, count = classes.new_zeros(3, *classes.shape)
        for label, start in enumerate(starts.T.to(classes.dtype)):
            count.copy_(torch.eq(classes, label, out=in_class))
            count[0] += start[:, None]
            row_index.addcmul_(accumulate_columns_(count), in_class)

        width, entropy = len(classes) + MIN_LEAF + 1, self._entropy
        indices = torch.arange(width, device=ends.device).repeat(len(ends), 1)
        row_class = torch.searchsorted(ends, indices).clamp_(max=ends.shape[1] - 1)
        cell = (class_counts * len(self._entropy) - starts).gather(1, row_class).add_(indices)
        changes = gather_flat(entropy, (cell - 1).clamp_(min=0)) - gather_flat(entropy, cell)
        first_cells = torch.arange(0, cell.numel(), width, dtype=torch.int32, device=cell.device)
        cells = row_index.int().add_(first_cells[:, None])
        scores = accumulate_columns_(gather_flat(changes, cells))
        scores += self._compute_node_entropies(class_counts, len(classes))
        return scores.mul_(cells.copy_(allowed)).amax(0).clamp_(min=0)


def prune_trees(levels: list[Level]) -> tuple[list[Tensor], Tensor]:
    """Collapse and prune as C4.5 does, without subtree raising.

    Returns each level's mask ``[splits]`` of retained splits, and each tree's balanced accuracy on
    its test rows.
    """
    kept_splits: list[Tensor] = []
    tested = levels[0].test_counts
    below = tested.new_zeros(0, 2 + tested.shape[1], dtype=torch.float64)
    for level in reversed(levels):
        sizes = level.train_counts.sum(1, keepdim=True).double()
        largest, majority = level.train_counts.max(1, keepdim=True)
        correct = torch.zeros_like(level.test_counts)
        correct.scatter_(1, majority, level.test_counts.gather(1, majority))
        # Each node's training errors, estimated errors, and correct test rows of each class.
        summary = torch.cat([sizes - largest, _estimate_errors(sizes, sizes - largest), correct], 1)
        leaf, subtree = summary[level.inner], below.unflatten(0, (2, -1)).sum(0)
        keep = (subtree[:, 0] < leaf[:, 0]) & (leaf[:, 1] > subtree[:, 1] + _PRUNING_SLACK)
        leaf[:, 0] = subtree[:, 0]
        summary[level.inner] = torch.where(keep[:, None], subtree, leaf)
        kept_splits.insert(0, keep)
        below = summary
    for depth in range(1, len(levels)):
        kept_splits[depth] &= kept_splits[depth - 1].repeat(2)[levels[depth].inner]
    return kept_splits, (below[:, 2:] / tested.clamp(min=1)).sum(1) / tested.count_nonzero(1)


def _estimate_errors(sizes: Tensor, errors: Tensor) -> Tensor:
    """C4.5's upper confidence limit on the errors of a leaf."""
    z2 = _CONFIDENCE_Z**2
    rate = (errors + 0.5) / sizes
    half_width = _CONFIDENCE_Z * (rate * (1 - rate) / sizes + z2 / (4 * sizes**2)).sqrt()
    impure = (rate + z2 / (2 * sizes) + half_width) / (1 + z2 / sizes)
    return sizes * torch.where(errors > 0, impure, 1 - _CONFIDENCE ** (1 / sizes))
