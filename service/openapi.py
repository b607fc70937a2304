"""Print the OpenAPI document: `python -m service.openapi > openapi/openapi.json`."""

import json

from service.http.api import create_api

if __name__ == "__main__":
    print(json.dumps(create_api().openapi(), indent=1, ensure_ascii=False))
