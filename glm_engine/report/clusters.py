"""Groups of neighbouring rows in the plane of two features, which stand in for a scatter of the rows."""

import numpy as np

from glm_engine.report.bins import FEWEST_ROWS, class_of
from glm_engine.report.expectation import Expectation
from glm_engine.report.features import Feature
from glm_engine.report.scales import Array, Scale

_CELLS = 16
_GRIDS = 4
# A map's cells hold about this many rows each, if the rows are spread evenly.
_ROWS_IN_CELL = 40
_MAP_CELLS = 3, 24
_TRUTH_VALUES = {0, 1}, {-1, 1}


def clusters(blocks: list[Expectation], scales: dict[str, Scale], by_class: bool) -> list[list[float]]:
    """The cells of a grid that have enough rows. The rows of the other cells try again in a coarser grid."""
    sums, found = _cell_sums(blocks, scales, by_class), []
    for _ in range(_GRIDS):
        full = sums[0] >= FEWEST_ROWS
        found += np.array([full.nonzero()[0], sums[0][full], *(sums[1:4, full] / sums[4][full])]).T.tolist()
        sums[:, full] = 0
        for axis, scale in enumerate(scales.values(), 2):
            if not scale.levels:
                sums = np.add.reduceat(sums, np.arange(0, sums.shape[axis], 2), axis)
    # A row or two left out could be had by subtracting the groups from the whole, so they get company.
    if found and 0 < sums[0].sum() < FEWEST_ROWS:
        found.remove(min(found, key=lambda group: group[1]))
    return found


def truth_table(blocks: list[Expectation], features: dict[str, Feature]) -> list[list[float]]:
    """The four rows of a logic gate such as XOR, each as a cluster. They are a definition, and nobody's record."""
    if len(blocks) != 1 or len(features) != 2 or any(feature.levels for feature in features.values()):
        return []
    (block,) = blocks
    x, y = (block.features[name].tolist() for name in features)
    if not (len(x) == len(set(zip(x, y, strict=True))) == 4 and set(x) in _TRUTH_VALUES and set(y) in _TRUTH_VALUES):
        return []
    return [
        [own, 1, *corner, own] for own, *corner in zip(class_of(block.actual, block.weight).tolist(), x, y, strict=True)
    ]


def occupied(blocks: list[Expectation], scales: dict[str, Scale]) -> list[list[bool]]:
    """Which cells of a square grid over two numbers have enough rows."""
    rows = sum(len(block.weight) for block in blocks)
    count = int(np.clip(np.sqrt(rows / _ROWS_IN_CELL), *_MAP_CELLS))
    counts = np.zeros(count**2, np.intp)
    for block in blocks:
        across, up = (scale.cells(scale.positions(block.features[name]), count) for name, scale in scales.items())
        counts += np.bincount(across * count + up, minlength=count**2)
    cells: list[list[bool]] = (counts >= FEWEST_ROWS).reshape(count, count).tolist()
    return cells


def _cell_sums(blocks: list[Expectation], scales: dict[str, Scale], by_class: bool) -> Array:
    """Measures × classes × cells across × cells up."""
    classes = max(len(blocks[0].actual), 2) if by_class else 1
    shape = (classes, *(scale.count + 1 if scale.levels else _CELLS for scale in scales.values()))
    sums = np.zeros((5, *shape))
    for block in blocks:
        x, y = positions = [scale.positions(block.features[name]) for name, scale in scales.items()]
        cells = [
            at if scale.levels else scale.cells(at, _CELLS)
            for scale, at in zip(scales.values(), positions, strict=True)
        ]
        cell = np.ravel_multi_index((class_of(block.actual, block.weight) * by_class, *cells), shape, mode="clip")
        measures = None, x * block.weight, y * block.weight, block.actual[0], block.weight
        sums += np.reshape([np.bincount(cell, values, sums[0].size) for values in measures], sums.shape)
    return sums
