"""The families, and the registry behind `/families`."""

from typing import Any

from pydantic import BaseModel, Field

from glm_engine.errors import InputError, listing, quote, suggestion
from glm_engine.families.base import Family
from glm_engine.families.binary import Bernoulli, Binomial, Perceptron, QuasiBinomial
from glm_engine.families.classes import Ordinal, Softmax
from glm_engine.families.continuous import Exponential, Gamma, Gaussian, InverseGaussian
from glm_engine.families.counts import NegativeBinomial, Poisson, QuasiPoisson
from glm_engine.families.shares import Beta, Dirichlet
from glm_engine.families.tweedie import Tweedie
from glm_engine.spec import Spec

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        *(Gaussian, Bernoulli, Binomial, Poisson, NegativeBinomial, Gamma, Exponential, InverseGaussian),
        *(Tweedie, QuasiPoisson, QuasiBinomial, Beta, Dirichlet, Softmax, Ordinal, Perceptron),
    )
}


def link_name(spec: Spec) -> str:
    family = FAMILIES[spec.family]
    name = family.canonical if spec.link == "canonical" else spec.link or next(iter(family.links))
    if name is None or name not in family.links:
        raise InputError(
            f"The {family.name} family has no link {quote(spec.link)}.{suggestion(spec.link, family.links)} "
            f"Set `link` to one of {listing(family.links)}, or leave it out."
        )
    return name


def family_for(spec: Spec, classes: int, **settled: Any) -> Family:
    """`settled` holds estimates that take the place of what the request asked for."""
    family = FAMILIES[spec.family]
    given = {name: settled.get(name) or getattr(spec, name) for name in ("power", "theta") if name in family.options}
    return family(family.links[link_name(spec)], classes, **{k: v for k, v in given.items() if v is not None})


class ExponentialForm(BaseModel):
    """p(y; η) = b(y) exp((ηᵀT(y) − a(η)) / φ), with φ = 1 where the variance does not name it."""

    b: str = Field(serialization_alias="b(y)")
    T: str = Field(serialization_alias="T(y)")
    eta: str = Field(serialization_alias="η")
    a: str = Field(serialization_alias="a(η)")

    model_config = {"serialize_by_alias": True}


class FamilyDescription(BaseModel):
    name: str
    target: str = Field(description="The kind of target that it suits.")
    support: str
    links: list[str]
    default_link: str | None
    canonical_link: str | None
    response_function: str = Field(description="Under the default link.")
    response_functions: dict[str, str]
    variance: str | None
    exponential_family: ExponentialForm | None
    options: list[str] = Field(description="The request fields that are particular to it.")
    note: str | None


def describe_families() -> list[FamilyDescription]:
    return [_describe(family) for family in FAMILIES.values()]


def _describe(family: type[Family]) -> FamilyDescription:
    responses = {name: link.response for name, link in family.links.items()} if family.has_likelihood else {}
    return FamilyDescription(
        name=family.name,
        target=family.suits,
        support=family.support.text,
        links=list(responses),
        default_link=next(iter(responses), None),
        canonical_link=family.canonical,
        response_function=next(iter(family.links.values())).response,
        response_functions=responses,
        variance=family.variance_text,
        exponential_family=ExponentialForm(**family.form._asdict()) if family.form else None,
        options=list(family.options),
        note=family.note,
    )
