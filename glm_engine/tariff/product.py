"""Several models multiplied into one, such as frequency × severity × a loading.

Under a log link that adds their linear predictors, so the product is an ordinary model with all of their terms.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate, combinations
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from glm_engine.data.columns import Array
from glm_engine.design.encoding import Encoding
from glm_engine.design.listing import listed_coefficients
from glm_engine.design.outcome import is_rate
from glm_engine.design.size import check_size
from glm_engine.errors import InputError, quote
from glm_engine.families import family_for
from glm_engine.model.exposures import Exposures, ExposureTable
from glm_engine.model.file import Curvature, ModelFile, Undetermined
from glm_engine.model.model import Model
from glm_engine.model.summary import Finding, ProductPart, Statistics
from glm_engine.model.validation.documents import Histograms
from glm_engine.plan import check_stored
from glm_engine.spec import Limits, Positive, Spec, Strict, Tags
from glm_engine.stored import finite
from glm_engine.tariff.exposure import tallies_of
from glm_engine.tariff.joining import joined_encoding, levels_without_price, require_one_reading, roles_of

MOST_PARTS = 10
_LIMITS = Limits()
_SCORING_FAMILIES = ("tweedie", "poisson", "gamma", "inverse_gaussian", "gaussian")


class ProductOptions(Strict):
    loading: Positive = Field(1.0, description="A constant by which the product is multiplied.")
    target: str | None = Field(None, description="The column to evaluate on. Default: the parts' targets multiplied.")
    family: Literal["tweedie", "poisson", "gamma", "inverse_gaussian", "gaussian"] | None = Field(
        None, description="Whose deviance an evaluation gives. Default: tweedie, or that of a lone part."
    )
    power: float | None = Field(None, gt=1, lt=2, description="Tweedie's. Default: 1.5.")
    tags: Tags | None = Field(None, description="As in training.")
    name: str | None = Spec.model_fields["name"]  # type: ignore[assignment]


class _Placed(NamedTuple):
    """A part, and where its columns and leaves lie in the product."""

    name: str
    model: Model
    columns: Array
    first_leaf: int

    @property
    def file(self) -> ModelFile:
        return self.model.file

    def spread(self, values: Any, width: int) -> Array:
        """From its columns to the product's."""
        spread = np.zeros(width)
        spread[self.columns] = values
        return spread


def combine(models: Sequence[Model] | Mapping[str, Model], limits: Limits = _LIMITS, **options: Any) -> Model:
    """The product of these models, which may be given by name. The options are the fields of `ProductOptions`."""
    asked, named = ProductOptions.parse(options), _named(models)
    _require_multipliable(named)
    named = [(name, model.replaced(exposures=model.exposures)) for name, model in named]
    # Frequency leads: it has the exposure, the weights of whole policies, and the zeros that make a product 0.
    named.sort(key=lambda part: (part[1].spec.exposure is None, part[1].file.family.edges[0] != 0))
    files = {name: model.file for name, model in named}
    require_one_reading(files)
    roles, calculations = roles_of(files, asked.target)
    encoding = joined_encoding(list(files.values()), calculations)
    parts = _placed(named, encoding)
    spec = _spec(parts, asked, roles, encoding)
    check_size(encoding, 1, limits)
    check_stored(spec, [roles["target"]], encoding.columns, limits)
    no_intervals = _why_no_intervals(parts, encoding, limits)
    file = ModelFile(
        spec=spec,
        summary=_summary(parts, asked, encoding),
        target=[roles["target"]],
        encoding=encoding,
        shape=[],
        is_rate=is_rate(spec),
        no_intervals=no_intervals or next((own.file.no_intervals for own in parts if own.file.no_intervals), None),
        no_updates="it is a product of models, which must each be updated and then combined again",
        exposures=Exposures(tallies=[_moved(tally, own) for own in parts for tally in tallies_of(own.file)]),
        histograms=_histograms(parts[0].model, encoding),
        **_ranges(parts, encoding),
        **_estimates(parts, encoding, spec, asked.loading),
    )
    curvature = None if no_intervals else _curvature(parts, encoding.width)
    return Model(file, lambda: curvature)


def _named(models: Sequence[Model] | Mapping[str, Model]) -> list[tuple[str, Model]]:
    if isinstance(models, Mapping):
        return list(models.items())
    names = [model.spec.name for model in models]
    is_named = None not in names and len(set(names)) == len(names)
    return [(str(names[at]) if is_named else f"part {at + 1}", model) for at, model in enumerate(models)]


def _require_multipliable(named: list[tuple[str, Model]]) -> None:
    if not 0 < len(named) <= MOST_PARTS:
        raise InputError(f"A product needs from 1 to {MOST_PARTS} models, not {len(named)}.")
    for name, model in named:
        spec, family = model.spec, model.file.family
        if family.target != "number" or not family.unbounded or spec.trials is not None:
            raise InputError(
                f"{quote(name)} is of the {spec.family} family, whose predictions do not multiply as relativities do. "
                "Use counts or amounts under the log link, such as poisson for the frequency."
            )
        if spec.link != "log":
            raise InputError(
                f"{quote(name)} has the {spec.link} link, but only under the log link is a product a model. "
                'Train it with `link` set to "log".'
            )
        if wide := [variable.name for variable in model.file.encoding.variables if not variable.leaves]:
            raise InputError(f"{quote(name)} has the sparse term {quote(wide[0])}, which a product cannot hold.")
    for (one, first), (other, second) in combinations(named, 2):
        if np.array_equal(first.file.coefficients, second.file.coefficients) and first.target == second.target:
            raise InputError(f"{quote(one)} and {quote(other)} are the same model. Name each part once.")


def _placed(named: list[tuple[str, Model]], encoding: Encoding) -> list[_Placed]:
    terms, parts = iter(encoding.placed), []
    first_leaves = accumulate((len(model.file.encoding.leaves) for _, model in named), initial=0)
    for (name, model), first_leaf in zip(named, first_leaves, strict=False):
        columns = np.zeros(model.file.encoding.width, np.intp)
        for own, placed in zip(model.file.encoding.placed, terms, strict=False):
            columns[own.span] = np.arange(placed.span.start, placed.span.stop)
        parts.append(_Placed(name, model, columns, first_leaf))
    return parts


def _spec(parts: list[_Placed], asked: ProductOptions, roles: dict[str, Any], encoding: Encoding) -> Spec:
    first = parts[0].file
    is_own = len(parts) == 1 and first.spec.family in _SCORING_FAMILIES
    family = asked.family or (first.spec.family if is_own else "tweedie")
    if asked.power is not None and family != "tweedie":
        raise InputError(f"`power` applies to the tweedie family, and not to {family}. Leave it out.")
    power = asked.power or getattr(first.family, "power", 1.5)
    return Spec(
        family=family,
        link="log",
        power=power if family == "tweedie" else None,
        features=encoding.columns,
        covariance="model" if all(own.file.spec.covariance == "model" for own in parts) else "robust",
        tags=asked.tags,
        name=asked.name,
        **roles,
    )


def _summary(parts: list[_Placed], asked: ProductOptions, encoding: Encoding) -> Statistics:
    summaries = [own.file.summary for own in parts]
    findings: list[Finding] = [
        finding.replaced(message=f"In {quote(own.name)}: {finding.message}")
        for own in parts
        for finding in own.file.summary.findings
        if finding.code != "levels_without_price"
    ]
    edfs = [summary.edf for summary in summaries if summary.edf is not None]
    return Statistics(
        rows=summaries[0].rows,
        converged=all(summary.converged for summary in summaries),
        iterations=0,
        parameters={"loading": asked.loading * math.prod(own.parameters.get("loading", 1) for own in summaries)},
        edf=sum(edfs) if len(edfs) == len(parts) else None,
        df_test=min((summary.df_test for summary in summaries if summary.df_test), default=None),
        ratio="relativity",
        findings=[*levels_without_price(encoding), *findings],
        parts=[part for own in parts for part in own.file.summary.parts or [_described(own)]],
    )


def _described(part: _Placed) -> ProductPart:
    file = part.file
    return ProductPart(
        name=part.name,
        family=file.spec.family,
        formula=file.spec.formula,
        rows=file.summary.rows,
        terms=len(file.encoding.terms),
        has_exposures=file.exposures is not None,
    )


def _ranges(parts: list[_Placed], encoding: Encoding) -> dict[str, list[float]]:
    """A row is extrapolated if it is so for any part."""
    lows: dict[str, float] = dict.fromkeys(encoding.numeric_columns, -math.inf)
    highs: dict[str, float] = dict.fromkeys(encoding.numeric_columns, math.inf)
    for file in (own.file for own in parts):
        for name, low, high in zip(file.encoding.numeric_columns, file.low, file.high, strict=True):
            lows[name], highs[name] = max(lows[name], low), min(highs[name], high)
    return {"low": list(lows.values()), "high": [max(highs[name], lows[name]) for name in highs]}


def _estimates(parts: list[_Placed], encoding: Encoding, spec: Spec, loading: float) -> dict[str, Any]:
    """The fields of the file that go by column."""
    width = encoding.width
    coefficients = sum(own.spread(own.file.coefficients[0], width) for own in parts) + math.log(loading) * np.eye(
        1, width
    )
    variances = np.sum([own.spread(_variances(own.file), width) for own in parts], axis=0)
    _, listed = listed_coefficients(encoding, spec, family_for(spec, 1))
    binding: dict[str, list[int]] = {}
    for own in parts:
        for kind, columns in own.file.binding.items():
            binding.setdefault(kind, []).extend(own.columns[columns].tolist())
    return {
        "coefficients": coefficients.tolist(),
        "std_errors": finite(np.sqrt(variances[listed]))
        if all(own.file.std_errors is not None for own in parts)
        else None,
        "cell_weights": np.sum([own.spread(own.file.column_weights, width) for own in parts], 0)[
            encoding.coded
        ].tolist(),
        "aliased": [column for own in parts for column in own.columns[own.file.aliased].tolist()],
        "binding": binding,
        "random_effects": [
            effects.model_copy(update={"columns": (int(own.columns[effects.columns[0]]), effects.columns[1])})
            for own in parts
            for effects in own.file.random_effects
        ],
        "undetermined": _undetermined(parts, width),
        "separated": [own.spread(probe, width).tolist() for own in parts for probe in own.file.separated or ()] or None,
    }


def _variances(file: ModelFile) -> Array:
    """Of each column's coefficient. NaN where the summary gives none."""
    variances = np.zeros(file.encoding.width)
    _, listed = listed_coefficients(file.encoding, file.spec, file.family)
    variances[listed] = np.square(np.array(file.std_errors, float))
    return variances


def _undetermined(parts: list[_Placed], width: int) -> Undetermined | None:
    found = [(own, own.file.undetermined) for own in parts if own.file.undetermined]
    if not found:
        return None
    # Parts of one formula have one probe but for its sign, and so each is scaled a little differently.
    probe = np.sum([own.spread(what.probe, width) * 1.1**at for at, (own, what) in enumerate(found)], axis=0)
    shift = np.sum([own.spread(what.shift[0], width) for own, what in found], axis=0)
    return Undetermined(probe=probe.tolist(), shift=[shift.tolist()])


def _moved(tally: ExposureTable, part: _Placed) -> ExposureTable:
    return tally.replaced(margins=[margin.replaced(leaf=margin.leaf + part.first_leaf) for margin in tally.margins])


def _histograms(first: Model, encoding: Encoding) -> Histograms | None:
    """For drift. Only the frequency's describe the whole portfolio, and none describes the product's predictions."""
    if (kept := first.histograms) is None:
        return None
    own = first.file.encoding.factors
    recoded = {name for name in own if own[name].counts != encoding.factors[name].counts}
    return kept.replaced(
        columns={name: kept.columns[name] for name in kept.columns if name not in recoded}, predictions=[]
    )


def _why_no_intervals(parts: list[_Placed], encoding: Encoding, limits: Limits) -> str | None:
    rank = 0
    for own in parts:
        if not (own.model.curvature and own.model.curvature.root.size):
            return f"{quote(own.name)} gives none, as {own.file.no_intervals or 'it was loaded without its curvature'}"
        rank += own.model.curvature.root.shape[2]
    return "its covariance would be too large to keep" if rank * encoding.width > limits.curvature**2 else None


def _curvature(parts: list[_Placed], width: int) -> Curvature:
    """The parts' errors are taken as independent, as those of a frequency and a severity are."""
    roots, shared = [], []
    for own in parts:
        assert own.model.curvature is not None
        roots.append(np.zeros((1, width, own.model.curvature.root.shape[2])))
        roots[-1][0, own.columns] = own.model.curvature.root[0]
        shared.append(own.model.curvature.shared)
    return Curvature(np.concatenate(roots, 2), np.empty(0), np.empty(0, np.int64), np.empty(0), np.concatenate(shared))
