"""The examples in the OpenAPI document. A test runs them: the first makes the model that the others use."""

_ROWS = {
    "claims": [0, 2, 1, 0, 3, 1, 0, 2],
    "age": [31, 22, 45, 52, 24, 38, 61, 29],
    "region": ["N", "S", "N", "S", "S", "N", "N", "S"],
    "years": [1, 0.5, 1, 1, 1, 0.8, 1, 1],
}

TRAINING = {
    "claim frequency": {
        "name": "claims",
        "family": "poisson",
        "target": "claims",
        "features": ["age", "region"],
        "exposure": "years",
        "data": _ROWS,
    },
    "formula": {"family": "poisson", "formula": "claims ~ log(age) + region", "exposure": "years", "data": _ROWS},
    "perceptron": {"family": "perceptron", "X": [[0, 0], [0, 1], [1, 0], [1, 1]], "y": [0, 0, 0, 1]},
}
LABELLED = {"rows": {"data": _ROWS}}
PIN = {"first version": {"version": 1}}
