"""The routes. They are thin: parse, call, reply."""

from service.routes import datasets, families, health, models, training, usage

ROUTERS = [training.router, models.router, usage.router, datasets.router, families.router, health.router]
