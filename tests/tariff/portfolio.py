"""A made-up motor portfolio, and what the tests do with its tables."""

import json
from functools import cache

import numpy as np

from glm_engine import fit, rating_table
from tests.tariff.engine import Engine

AUTO = "auto(age, density, east, north, zone, fuel, power, cover, young)"


@cache
def policies(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    age, density = random.integers(18, 86, rows), np.exp(random.uniform(0, 9, rows))
    east, north = random.uniform(0, 3, (2, rows))
    zone, fuel = random.choice(list("ABCD"), rows, p=[0.1, 0.2, 0.5, 0.2]), random.choice(["diesel", "petrol"], rows)
    agent, years = random.integers(0, 30, rows), random.uniform(0.1, 1, rows)
    eta = 0.9 * np.exp(-(age - 18) / 8) + 0.05 * np.log(density) + 0.3 * np.sin(2 * east) * np.cos(north) - 0.7
    eta += 0.3 * (zone == "A") + (fuel == "diesel") * (0.2 + 0.01 * (age - 50)) + 0.3 * np.sin(agent)
    claims = random.poisson(years * np.exp(eta))
    cost = random.gamma(
        3 * np.maximum(claims, 1), np.exp(7 + 0.006 * age + 0.2 * (zone == "B")) / 3 / np.maximum(claims, 1)
    )
    columns = {"age": age, "density": density, "east": east, "north": north, "zone": zone, "fuel": fuel}
    columns |= {"agent": agent, "years": years, "claims": claims, "amount": claims * cost, "young": age < 30}
    columns["start"] = (np.datetime64("2020-01-01") + random.integers(0, 900, rows)).astype(str)
    columns["cost"] = np.where(claims > 0, cost, None)
    columns["power"] = np.where(random.random(rows) < 0.1, None, random.uniform(40, 200, rows))
    columns["cover"] = random.choice(np.array(["full", "basic", None]), rows)
    return {name: values.tolist() for name, values in columns.items()}


@cache
def frequency(terms, **more):
    return fit(policies(), family="poisson", formula=f"claims ~ {terms}", exposure="years", **more)


@cache
def severity(terms, **more):
    return fit(policies(), family="gamma", formula=f"cost ~ {terms}", weights="claims", **more)


def risks(data, count=None):
    return [dict(zip(data, row, strict=True)) for row in zip(*(own[:count] for own in data.values()), strict=True)]


def tariff(model, **options):
    return json.loads(rating_table(model, **options).to_json())


def table_of(document, *columns):
    (found,) = (table for table in document["tables"] if table["columns"] == list(columns))
    return found


def prices(document, rows):
    return np.array(list(map(Engine(document).price, rows)))


def largest_error(model, document, rows):
    return np.abs(prices(document, rows) / model.predict(rows).mean - 1).max()
