"""From probabilities to labels: the threshold of two classes, and the likeliest of several."""

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.errors import InputError
from glm_engine.model.file import ModelFile


def threshold_of(file: ModelFile, threshold: float | None = None, top_k: int | None = None) -> float:
    """The request's, or else the model's. Refuses either option if this model has no use for it."""
    if threshold is not None and file.spec.family != "bernoulli":
        raise InputError(
            f"`threshold` needs the probability of one of two classes, which the {file.spec.family} family does not "
            "give. Leave it out."
        )
    if top_k is not None and file.spec.family not in ("bernoulli", "softmax", "ordinal"):
        raise InputError(
            f"`top_k` needs the probabilities of classes, which the {file.spec.family} family does not give. "
            "Leave it out."
        )
    return threshold or file.spec.threshold or 0.5


def likeliest(mean: Array, threshold: float) -> Array:
    """The position of each row's label among the classes."""
    return np.asarray(mean.argmax(axis=1) if mean.ndim == 2 else mean >= threshold)


def top_classes(mean: Array, count: int) -> tuple[Array, Array]:
    """The positions of each row's likeliest classes, from the likeliest down, and their probabilities."""
    probabilities = mean if mean.ndim == 2 else np.column_stack([1 - mean, mean])
    positions = np.argsort(-probabilities, axis=1, kind="stable")[:, :count]
    return positions, np.take_along_axis(probabilities, positions, axis=1)
