"""The routes. They are thin: parse, call, reply."""

from service.http.routes import datasets, families, health, inference, models, predict, report, training, usage

ROUTERS = [
    training.router,
    predict.router,
    models.router,
    usage.router,
    report.router,
    datasets.router,
    families.router,
    health.router,
    inference.router,
]
