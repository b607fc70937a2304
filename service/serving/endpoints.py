"""The routes that predict. They need no FastAPI, so a server answers them before it has imported that."""

from starlette.routing import Route

from service.serving import native, protocol

PREDICT = Route("/models/{id}/predict", native.predict, methods=["POST"])
INFER = Route("/v2/models/{name}/infer", protocol.infer, methods=["POST"])
INFER_VERSION = Route(
    "/v2/models/{name}/versions/{version}/infer", protocol.infer, methods=["POST"], name="infer_version"
)
PREDICT_V1 = Route("/v1/models/{name}:predict", protocol.predict_v1, methods=["POST"])
ROUTES = [PREDICT, INFER, INFER_VERSION, PREDICT_V1]
