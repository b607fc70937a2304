"""Copy a whole store into another database."""

import sqlalchemy as sa

from service.problems import Conflict
from service.store.database import Database
from service.store.schema import artifacts, datasets, fit_times, jobs, models, names, tags


def move(source: Database, target: Database) -> dict[str, int]:
    """All or nothing, and the source is left as it is. Returns the number of rows in each table."""
    counts = {}
    with source.write(announce=False) as old, target.write() as new:
        for table in (names, datasets, models, artifacts, tags, jobs, fit_times):
            if new.scalar(sa.select(sa.func.count()).select_from(table)):
                raise Conflict(
                    "The target database already holds a store that has been used. Give a newly created one."
                )
            # The target numbers the rows itself, in the same order, so that its sequence stays right.
            columns = [column for column in table.c if column.name != "position"]
            rows = old.execute(sa.select(*columns).order_by(*table.primary_key)).mappings()
            counts[table.name] = 0
            for batch in rows.partitions(1 if table is artifacts else 1000):
                new.execute(table.insert(), [dict(row) for row in batch])
                counts[table.name] += len(batch)
    return counts
