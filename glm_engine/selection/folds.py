"""Which fold each row is in. Folds are even, stratified by class, and the same however the rows are sharded."""

from functools import partial
from itertools import accumulate

import numpy as np

from glm_engine.blocks.block import Block
from glm_engine.blocks.training_set import TrainingSet
from glm_engine.data.columns import Array
from glm_engine.data.shards import Shards
from glm_engine.families.base import Family
from glm_engine.terms.distinct import scrambled


def with_folds(rows: TrainingSet, family: Family, folds: int, seed: int) -> Shards[tuple[Block, Array]]:
    """Each block with its rows' folds. Where the blocks have groups, each lies whole in one fold."""
    counts = rows.blocks.collect(partial(_counts, family))
    if (groups := max(groups for _, _, groups in counts)) > 0:
        of_group = _by_group(rows, family, groups, folds, seed)
        return rows.blocks.map(lambda block: (block, of_group[_groups(block)]))
    # For each block, how many rows of each class come before it, with the classes laid end to end.
    totals = np.sum([by_class for _, by_class, _ in counts], axis=0)
    before = accumulate((by_class for _, by_class, _ in counts), initial=np.cumsum(totals) - totals)
    earlier = {first: by_class for (first, _, _), by_class in zip(counts, before, strict=False)}
    return rows.blocks.map(partial(_by_row, family, earlier, folds, seed))


def _counts(family: Family, block: Block) -> tuple[int, Array, int]:
    """The block's first row, its rows of each class, and how many groups its codes show."""
    groups = 0 if block.clusters is None else int(_groups(block).max()) + 1
    return block.first, np.bincount(_strata(family, block), minlength=max(family.classes, 1)), groups


def _by_row(family: Family, earlier: dict[int, Array], folds: int, seed: int, block: Block) -> tuple[Block, Array]:
    strata = _strata(family, block)
    rank = np.empty(len(strata), np.intp)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        rank[members] = earlier[block.first][stratum] + np.arange(len(members))
    return block, _dealt(rank, folds, seed)


def _by_group(rows: TrainingSet, family: Family, groups: int, folds: int, seed: int) -> Array:
    """Groups are lined up by their typical class and their size, so that each fold gets some of every kind."""

    def totals(block: Block) -> Array:
        return np.array([np.bincount(_groups(block), weights, groups) for weights in (None, _strata(family, block))])

    sizes, classes = rows.blocks.sum(totals)
    shuffled = np.random.default_rng(seed).permutation(groups)
    order = np.lexsort((shuffled, -sizes, np.rint(classes / sizes)))
    return _dealt(np.argsort(order), folds, seed)


def _dealt(rank: Array, folds: int, seed: int) -> Array:
    """Each run of `folds` ranks is dealt over the folds, from a seeded random one on."""
    mixed = scrambled((rank // folds).astype(np.uint64) + np.uint64(seed << 32))
    return np.asarray((rank + (mixed >> np.uint64(33)).astype(np.intp)) % folds, np.uint8)


def _groups(block: Block) -> Array:
    assert block.clusters is not None
    return np.asarray(block.clusters[-1])


def _strata(family: Family, block: Block) -> Array:
    return block.y[0].astype(np.intp) if "classes" in family.target else np.zeros(len(block.weight), np.intp)
