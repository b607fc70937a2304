"""The constraints that a fit has run into."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from glm_engine.data.columns import Array
from glm_engine.design.constraints import Constraints, Rule
from glm_engine.design.encoding import Encoding
from glm_engine.errors import InputError, listing, quote
from glm_engine.inference.covariance import Covariance
from glm_engine.solvers.fit import Fit
from glm_engine.solvers.rank import Rank

# Through rounding, a coefficient that constraints pin down keeps less than this share of its standard error.
_PINNED = 1e-7
# A change in θ that no row sees leaves a constraint alone if it moves it by less than this share.
_UNMOVED = 1e-4


@dataclass(frozen=True)
class Binding:
    constraints: Constraints
    rules: list[Rule]
    """With only the rows that hold with equality."""

    @staticmethod
    def of(constraints: Constraints, fit: Fit) -> "Binding":
        rules, start = [], 0
        for rule in constraints.rules:
            binds = fit.binding[start : start + len(rule.low)]
            start += len(rule.low)
            if binds.any():
                rules.append(rule._replace(matrix=rule.matrix[binds], low=rule.low[binds]))
        return Binding(constraints, rules)

    @property
    def names(self) -> set[str]:
        return {rule.name for rule in self.rules} | {fixed.name for fixed in self.constraints.fixed}

    @property
    def touched(self) -> Array:
        """The columns that take part in any of the rules."""
        return np.concatenate([rule.matrix.indices for rule in self.rules])

    @property
    def columns(self) -> dict[str, list[int]]:
        """Those that each kind of constraint holds."""
        columns = {"fixed": {fixed.column for fixed in self.constraints.fixed}}
        for rule in self.rules:
            columns.setdefault(rule.kind, set()).update(rule.matrix.indices.tolist())
        return {kind: sorted(own) for kind, own in columns.items() if own}

    def meet_exactly(self, coefficients: Array) -> None:
        """Rounding must not put a coefficient just past its bound, or a tied level just below the one before."""
        if not self.rules:
            return
        from scipy.sparse.csgraph import connected_components

        together = Constraints([], self.rules, [])
        matrix, low = together.matrix, together.low
        sizes = np.diff(matrix.indptr)
        ties, bounds = matrix[(sizes == 2) & (matrix.sum(axis=1) == 0) & (low == 0)], matrix[sizes == 1]
        pairs = sparse.coo_array((np.ones(ties.shape[0]), ties.indices.reshape(-1, 2).T), (len(coefficients),) * 2)
        count, groups = connected_components(pairs, directed=False)
        shared = np.empty(count)
        shared[groups] = coefficients
        shared[groups[bounds.indices]] = low[sizes == 1] / bounds.data + 0.0  # Adding 0 turns −0 into 0.
        coefficients[:] = shared[groups]

    def pinned(self, fit: Fit, chosen: Array) -> Array:
        """Predictors × columns: marks those of the chosen coefficients that the rules leave no room."""
        marks = np.zeros(fit.problem.layout.free.shape, bool)
        if self.rules:
            roots = fit.factorization.dense_root, fit.factorization.cholesky.root()
            held, free = (np.linalg.norm(Covariance(fit, own, None).root(chosen, False)[0][0], axis=1) for own in roots)
            marks[0, chosen] = (held < _PINNED * free) & np.isin(np.flatnonzero(chosen), self.touched)
        return marks


def require_determined(binding: Binding, rank: Rank, encoding: Encoding) -> None:
    """An aliased coefficient is 0 only by convention, so a constraint that leans on it would distort the others."""
    reach = np.maximum(rank.rows.given.reach, 1e-300)
    directions = rank.vanishing / (np.abs(rank.vanishing) * reach[:, None]).max(axis=0, initial=0)
    for rule in binding.rules:
        moved = np.abs(rule.matrix @ directions).max(axis=1, initial=0) / (abs(rule.matrix) @ (1 / reach))
        if (moved > _UNMOVED).any() or np.isin(rule.matrix.indices, rank.empty).any():
            names = [encoding.names[column] for column in rank.aliased.tolist() if column in encoding.names]
            raise InputError(
                f"The `constraints` on {quote(rule.name)} bind where the data cannot determine the coefficients "
                f"({listing(names) or 'two terms overlap'}). Merge levels, leave a term out, or add a small `penalty`."
            )
