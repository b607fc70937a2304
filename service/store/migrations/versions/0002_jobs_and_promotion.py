"""Jobs get a table of their own. A model gets tags, and what decides whether its name serves it."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy import JSON, BigInteger, Boolean, Column, Double, ForeignKey, Integer, Text

revision = "0002"
down_revision = "0001"

_MOVED = [
    *("status", "task", "progress", "problem", "owner", "attempts", "deaths"),
    *("idempotency_key", "fingerprint", "started_at", "finished_at"),
]


def upgrade() -> None:
    _create_jobs()
    op.drop_index("models_by_status")
    op.add_column("models", Column("ready", Boolean, nullable=False, server_default=sa.false()))
    op.add_column("models", Column("converged", Boolean, nullable=False, server_default=sa.true()))
    op.add_column("models", Column("promotion", JSON))
    op.add_column("models", Column("precedence", Double))
    op.execute("UPDATE models SET ready = true, precedence = version WHERE status = 'ready'")
    with op.batch_alter_table("models") as models:
        for name in _MOVED:
            models.drop_column(name)
    op.create_index("models_by_preference", "models", ["name", "converged", "precedence"])
    _mark_not_converged(op.get_bind())
    op.create_table(
        "tags",
        Column("model", Text, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
        Column("key", Text, primary_key=True),
        Column("value", Text, nullable=False),
    )


def _create_jobs() -> None:
    """Each fit keeps its place in the queue, and its owner, whose lease then runs out as after any restart."""
    op.create_table(
        "jobs",
        Column("position", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("idempotency_key", Text, unique=True),
        *(Column(name, Text, nullable=False) for name in ("kind", "status", "model")),
        *(Column(name, Text) for name in ("dataset", "owner", "fingerprint")),
        *(Column(name, JSON, nullable=False) for name in ("task", "progress")),
        *(Column(name, JSON) for name in ("problem", "result")),
        *(Column(name, Integer, nullable=False) for name in ("attempts", "deaths")),
        Column("input_bytes", BigInteger),
        Column("created_at", Double, nullable=False),
        *(Column(name, Double) for name in ("started_at", "finished_at")),
    )
    op.create_index("jobs_by_status", "jobs", ["status", "position"])
    copied = ", ".join(["id", "dataset", "created_at", *_MOVED])
    # An imported model has no task, and was never a job.
    op.execute(
        f"INSERT INTO jobs (kind, model, {copied}) "
        f"SELECT 'fit', id, {copied} FROM models WHERE task IS NOT NULL ORDER BY position"
    )


def _mark_not_converged(connection: sa.Connection) -> None:
    """A version that has already taken its name from a converged one is left unmarked, so that no name moves."""
    ready = sa.text("SELECT id, name, headline FROM models WHERE ready ORDER BY position")
    names_that_converged = set()
    for model in connection.execute(ready.columns(headline=sa.JSON)).all():
        if all(finding["code"] != "not_converged" for finding in model.headline["findings"]):
            names_that_converged.add(model.name)
        elif model.name is None or model.name not in names_that_converged:
            connection.execute(sa.text("UPDATE models SET converged = false WHERE id = :id"), {"id": model.id})
