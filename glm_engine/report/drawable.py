"""What the report reads of a model. `Model` offers its own report, and so the report does not import it."""

from typing import Any, Protocol

from glm_engine.model.file import Curvature, ModelFile
from glm_engine.model.prediction import Predictor
from glm_engine.model.summary import Summary
from glm_engine.model.validation.documents import Histograms
from glm_engine.plan import Needs
from glm_engine.spec import Spec


class Drawable(Protocol):
    file: ModelFile
    spec: Spec
    target: list[str]
    training_needs: Needs

    @property
    def summary(self) -> Summary: ...

    @property
    def predictor(self) -> Predictor: ...

    @property
    def curvature(self) -> Curvature | None: ...

    @property
    def histograms(self) -> Histograms | None: ...

    @property
    def abridged(self) -> "Drawable": ...

    def replaced(self, **fields: Any) -> "Drawable": ...
