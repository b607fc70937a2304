"""The first tables."""

from alembic import op
from sqlalchemy import JSON, BigInteger, Column, Double, ForeignKey, Integer, LargeBinary, Text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "models",
        Column("position", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("idempotency_key", Text, unique=True),
        Column("status", Text, nullable=False),
        Column("version", Integer),
        Column("created_at", Double, nullable=False),
        *(Column(name, Double) for name in ("started_at", "finished_at")),
        *(Column(name, Integer, nullable=False) for name in ("attempts", "deaths")),
        *(Column(name, Text) for name in ("name", "parent", "dataset", "owner", "fingerprint")),
        *(Column(name, JSON, nullable=False) for name in ("progress", "spec")),
        *(Column(name, JSON) for name in ("problem", "headline", "task")),
    )
    op.create_index("models_by_version", "models", ["name", "version"], unique=True)
    op.create_index("models_by_status", "models", ["status", "position"])
    op.create_table(
        "artifacts",
        Column("model", Text, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
        Column("kind", Text, primary_key=True),
        Column("content", LargeBinary, nullable=False),
    )
    op.create_table(
        "names",
        Column("name", Text, primary_key=True),
        Column("last_version", Integer, nullable=False),
        Column("pinned", Integer),
    )
    op.create_table(
        "datasets",
        Column("position", Integer, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("created_at", Double, nullable=False),
        Column("description", JSON, nullable=False),
    )
    op.create_table(
        "pools",
        Column("id", Text, primary_key=True),
        Column("workers", Integer, nullable=False),
        Column("seen_at", Double, nullable=False),
    )
    op.create_table(
        "fit_times",
        Column("status", Text, primary_key=True),
        Column("bucket", Integer, primary_key=True),
        Column("fits", BigInteger, nullable=False),
        Column("seconds", Double, nullable=False),
    )
