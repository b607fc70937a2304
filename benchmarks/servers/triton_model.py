"""Triton's Python backend at its fastest: the waiting requests as one product, with no checks."""

import json
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        self.theta = np.array(json.loads((Path(arguments["model_repository"]) / "theta.json").read_text()))

    def execute(self, requests):
        parts = [triton.get_input_tensor_by_name(request, "X").as_numpy() for request in requests]
        rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
        mean = 1 / (1 + np.exp(-rows.dot(self.theta[1:]) - self.theta[0]))[:, None]
        ends = pairwise(accumulate(map(len, parts), initial=0))
        return [triton.InferenceResponse([triton.Tensor("mean", mean[start:stop])]) for start, stop in ends]
