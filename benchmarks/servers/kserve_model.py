"""KServe at its fastest: a bare NumPy model, uvloop, no gRPC and no logs. Usage: kserve_model.py PORT THETA_FILE"""

import json
import logging
import socket
import sys
from pathlib import Path

import numpy as np
from kserve import Model, ModelServer
from kserve.model_server import FASTAPI_APP_IMPORT_STRING
from kserve.protocol.rest.server import RESTServer
from kserve.utils.utils import get_predict_input, get_predict_response

THETA = np.array(json.loads(Path(sys.argv[2]).read_text()))


class Logistic(Model):
    async def predict(self, payload, headers=None):
        eta = get_predict_input(payload) @ THETA[1:] + THETA[0]
        return get_predict_response(payload, 1 / (1 + np.exp(-eta)), self.name)


model = Logistic("plain")
model.ready = True
server = ModelServer(enable_grpc=False, enable_latency_logging=False)
server.register_model(model)
logging.disable(logging.INFO)
# ModelServer.start listens on every interface, so the REST server is given a loopback socket instead.
rest = RESTServer(FASTAPI_APP_IMPORT_STRING, server.dataplane, server.model_repository_extension, int(sys.argv[1]))
rest.config.access_log = False
rest.run([socket.create_server(("127.0.0.1", int(sys.argv[1])))])
