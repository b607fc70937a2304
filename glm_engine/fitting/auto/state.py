"""What one round of the search hands to the next."""

from typing import NamedTuple

import numpy as np

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.fitting.auto.effects import DraftEffect, size_of
from glm_engine.stored import finite
from glm_engine.terms.auto import Auto


class State(NamedTuple):
    effects: list[DraftEffect]
    information: float
    """That of a constant."""
    dispersion: float = 1.0
    written: tuple[Array, ...] = ()
    """For the intercept and each term that was written by hand: its coefficients and its ridge, as predictors ×
    columns. Those terms keep the strengths that REML gives them beside the plain model."""

    def encoding(self, by_hand: Encoding) -> Encoding:
        """The terms that were written by hand, and then one for each effect."""
        margins = list(dict.fromkeys(margin for effect in self.effects for margin in effect.margins))
        positions, terms = {margin: at for at, margin in enumerate(margins, len(by_hand.variables))}, []
        for effect in self.effects:
            strengths = np.where(effect.live(self.information), 1 / effect.variances, np.inf)
            cells = size_of(margin for margin in effect.margins if margin.knots is None)
            variables = [positions[margin] for margin in effect.margins]
            terms.append(Auto(variables=variables, name=effect.name, strengths=finite(strengths[::cells])))
        return by_hand.replaced(
            variables=[*by_hand.variables, *(margin.variable for margin in margins)], terms=[*by_hand.terms, *terms]
        )

    def spans(self, encoding: Encoding) -> tuple[list[slice], list[slice]]:
        """The columns of what was written, and of the effects."""
        spans = [slice(1), *(placed.span for placed in encoding.placed)]
        return spans[: len(spans) - len(self.effects)], spans[len(spans) - len(self.effects) :]

    def tables(self, encoding: Encoding) -> Array:
        """The coefficients and the written terms' ridges, in the places that this encoding gives them."""
        tables, (of_written, of_effects) = np.zeros((*self.written[0].shape[:2], encoding.width)), self.spans(encoding)
        for span, part in zip(of_written, self.written, strict=True):
            tables[:, :, span] = part
        for span, effect in zip(of_effects, self.effects, strict=True):
            tables[0, : len(effect.coefficients), span] = effect.coefficients
        return tables

    def reading(self, encoding: Encoding, table: Array, ridges: Array, predictors: int) -> "State":
        """With the coefficients of a fit. The effects are changed in place."""
        of_written, of_effects = self.spans(encoding)
        for effect, span in zip(self.effects, of_effects, strict=True):
            effect.coefficients = table[:predictors, span]
        return self._replace(written=tuple(np.array([table[:, span], ridges[:, span]]) for span in of_written))
