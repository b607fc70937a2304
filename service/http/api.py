"""FastAPI's part of the application: every route but those that predict, and the OpenAPI document of all."""

from importlib.metadata import version
from typing import NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from starlette.exceptions import HTTPException

from glm_engine import Fault, quote
from service.http.openapi import describe
from service.http.prefix import UnderPrefix
from service.http.routes import (
    NoRoute,
    after_the_fit,
    coefficients,
    datasets,
    families,
    health,
    inference,
    jobs,
    models,
    predict_schema,
    report,
    scoring,
    tariff,
    training,
    usage,
    validation,
)
from service.problems import Problem

_ROUTERS = [
    training.router,
    predict_schema.router,
    scoring.router,
    jobs.router,
    models.router,
    validation.router,
    after_the_fit.router,
    usage.router,
    coefficients.router,
    tariff.router,
    report.router,
    datasets.router,
    families.router,
    health.router,
    inference.router,
]


def create_api() -> FastAPI:
    api = FastAPIOffline(
        title="glm-service",
        summary="Train and serve perceptrons, generalized linear models and softmax regression.",
        version=version("glm-service"),
        redoc_url=None,
        static_url="/docs/static",
        swagger_ui_parameters={"validatorUrl": None},
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={
            HTTPException: _refuse_route,
            RequestValidationError: _refuse_parameters,
            Exception: _leave_to_gateway,
        },
    )
    api.add_middleware(UnderPrefix)
    for router in _ROUTERS:
        api.include_router(router)
    generate = api.openapi
    api.openapi = lambda: describe(generate())  # type: ignore[method-assign]
    return api


async def _leave_to_gateway(request: Request, error: Exception) -> NoReturn:
    raise error


async def _refuse_route(request: Request, error: HTTPException) -> NoReturn:
    if error.status_code in (404, 405):
        raise NoRoute(error.status_code, request.method, request.scope["path"], error.headers)
    raise Problem(error.status_code, error.detail, (), error.headers)


async def _refuse_parameters(request: Request, error: RequestValidationError) -> NoReturn:
    faults = [
        Fault(None, None, f"Parameter {quote(entry['loc'][-1])}: {entry['msg'].removeprefix('Value error, ')}.")
        for entry in error.errors()
    ]
    raise Problem(422, faults[0].message, faults)
