"""A few knots that stand for many distinct points, so that a basis drawn from them is nearly that of all."""

from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array

# By its numbers: a basis is drawn from so many knots, or more if it is large. More hardly change it.
MOST_KNOTS = {1: 200, 2: 500, 3: 1000, 4: 2000}


class Knots(NamedTuple):
    places: Array
    """Numbers × knots"""
    counts: Array
    """How many points each stands for."""


def knots_along(points: Array, most: int) -> Knots:
    """At least half of `most`, from these rising numbers. Each number is shared between its two knots, by nearness."""
    if len(points) <= most:
        return Knots(points[None], np.ones(len(points)))
    # Quantiles alone would leave a long tail bare, and even steps the crowd.
    progress = np.linspace(0, 1, len(points)) + (points - points[0]) / (points[-1] - points[0])
    places = np.unique(points[progress.searchsorted(np.linspace(0, 2, most))])
    count = len(places)
    position = np.interp(points, places, np.arange(count))
    below = np.minimum(position.astype(np.intp), count - 2)
    share = position - below
    return Knots(places[None], np.bincount(below, 1 - share, count) + np.bincount(below + 1, share, count))


def knots_among(points: Array, most: int) -> Knots:
    """The centres of cells that cover these points evenly. Each new cell begins at the point farthest from any."""
    if points.shape[1] <= most:
        return Knots(points, np.ones(points.shape[1]))
    cell, nearest = np.zeros(points.shape[1], np.intp), np.full(points.shape[1], np.inf)
    for at in range(most):
        squares = np.square(points - points[:, [nearest.argmax()]]).sum(axis=0)
        cell[squares < nearest] = at
        nearest = np.minimum(nearest, squares)
    counts = np.bincount(cell)
    return Knots(np.array([np.bincount(cell, along) for along in points]) / counts, counts)
