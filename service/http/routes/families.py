"""The families that can be fitted."""

from typing import Annotated

from fastapi import APIRouter, Path
from pydantic import BaseModel

from glm_engine import FamilyDescription, describe_families, quote, suggestion
from service.http.openapi import problems
from service.problems import NotFound

router = APIRouter(tags=["Families"])


class Families(BaseModel):
    families: list[FamilyDescription]


@router.get("/families")
def list_families() -> Families:
    """Each family with its support, links and exponential-family form."""
    return Families(families=describe_families())


@router.get("/families/{name}", responses=problems(404))
def get_family(name: Annotated[str, Path(openapi_examples={"name": {"value": "poisson"}})]) -> FamilyDescription:
    families = {family.name: family for family in describe_families()}
    if name not in families:
        raise NotFound(f"There is no family {quote(name)}.{suggestion(name, families)} GET /families lists them.")
    return families[name]
