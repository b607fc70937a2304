"""Whether a model converged, and how large a job's rows are."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("models", sa.Column("converged", sa.Boolean, nullable=False, server_default=sa.true()))
    op.add_column("models", sa.Column("input_bytes", sa.BigInteger))
    op.create_index("models_by_preference", "models", ["name", "status", "converged", "version"])
    _mark_not_converged(op.get_bind())


def _mark_not_converged(connection: sa.Connection) -> None:
    """A version that has already taken its name from a converged one is left unmarked, so that no name moves."""
    ready = sa.text("SELECT id, name, headline FROM models WHERE status = 'ready' ORDER BY position")
    names_that_converged = set()
    for model in connection.execute(ready.columns(headline=sa.JSON)).all():
        if all(finding["code"] != "not_converged" for finding in model.headline["findings"]):
            names_that_converged.add(model.name)
        elif model.name is None or model.name not in names_that_converged:
            connection.execute(sa.text("UPDATE models SET converged = false WHERE id = :id"), {"id": model.id})
