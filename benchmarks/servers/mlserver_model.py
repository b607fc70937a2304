"""A bare NumPy model for MLServer, which is faster than its scikit-learn runtime."""

import json
from pathlib import Path

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Logistic(MLModel):
    async def load(self):
        self.theta = np.array(json.loads(Path(self.settings.parameters.uri).read_text()))
        return True

    async def predict(self, payload):
        eta = NumpyCodec.decode_input(payload.inputs[0]) @ self.theta[1:] + self.theta[0]
        mean = NumpyCodec.encode_output("mean", 1 / (1 + np.exp(-eta)))
        return InferenceResponse(model_name=self.name, outputs=[mean])
