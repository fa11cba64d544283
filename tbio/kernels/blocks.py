"""Partitioning of one problem into blocks that fit a chunk, and their execution on threads."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

Result = TypeVar("Result")

# Blocks hold whole SIMD vectors, so that rounding is independent of the block boundaries.
VECTOR_WIDTH = 64
# A thread costs more to start than it saves on less than this fraction of a chunk.
_MIN_CHUNK_FRACTION = 1 / 4


@dataclass(frozen=True)
class BlockExecutor:
    """``map`` keeps its order, and runs on ``workers`` threads of this process."""

    chunk_bytes: int = 32 << 20
    workers: int = 1
    map: Callable[[Callable[[Any], Any], Sequence[Any]], Iterable[Any]] = map

    def partition_range(
        self, length: int, item_bytes: int, step: int = VECTOR_WIDTH
    ) -> list[slice]:
        """Partition ``range(length)`` at multiples of ``step``, evenly among the threads."""
        chunks, steps = length * item_bytes / self.chunk_bytes, -(-length // step)
        threads = max(1, min(self.workers, int(chunks / _MIN_CHUNK_FRACTION)))
        parts = max(1, min(-int(-chunks // threads) * threads, steps))
        ends = [min(steps * part // parts * step, length) for part in range(parts + 1)]
        return list(map(slice, ends, ends[1:]))

    def map_blocks(
        self,
        function: Callable[[slice], Result],
        length: int,
        item_bytes: int,
        step: int = VECTOR_WIDTH,
    ) -> list[Result]:
        """Apply ``function`` to each slice of `partition_range`."""
        return list(self.map(function, self.partition_range(length, item_bytes, step)))

    def run_task(self, work: Callable[[], Result]) -> Result:
        """Run ``work``, which uses this executor, without PyTorch's intra-op threads."""
        result: Result = next(iter(self.map(lambda _: work(), [None])))
        return result


ONE_THREAD = BlockExecutor()
