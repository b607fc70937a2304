"""The routes. They are thin: parse, call, reply."""

from service.http.routes import datasets, families, health, inference, models, predict_schema, report, training, usage

ROUTERS = [
    training.router,
    predict_schema.router,
    models.router,
    usage.router,
    report.router,
    datasets.router,
    families.router,
    health.router,
    inference.router,
]
