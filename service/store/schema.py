"""The tables. A change here needs a migration, and `REVISION` must name it."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
    true,
)

REVISION = "0002"

metadata = MetaData()

# A fit's model has its row from the moment that the job is queued, under the job's id. Times are Unix seconds.
models = Table(
    "models",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("name", Text),
    Column("version", Integer),
    Column("spec", JSON, nullable=False),
    Column("headline", JSON),
    Column("parent", Text),
    Column("dataset", Text),
    Column("created_at", Double, nullable=False),
    Column("ready", Boolean, nullable=False, server_default=false()),
    # False if the model has the finding `not_converged`. Its name then prefers any version that does not.
    Column("converged", Boolean, nullable=False, server_default=true()),
    # What `promote` decided.
    Column("promotion", JSON),
    # Otherwise a name prefers the highest of these, which is as a rule the version. Null if it may not be served.
    Column("precedence", Double),
    Index("models_by_version", "name", "version", unique=True),
    Index("models_by_preference", "name", "converged", "precedence"),
)

# The queue is the rows whose status is "queued".
jobs = Table(
    "jobs",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    # The model that it makes or uses, and the data set that it reads.
    Column("model", Text, nullable=False),
    Column("dataset", Text),
    Column("task", JSON, nullable=False),
    Column("progress", JSON, nullable=False),
    Column("problem", JSON),
    Column("result", JSON),
    Column("owner", Text),
    Column("attempts", Integer, nullable=False, default=0),
    Column("deaths", Integer, nullable=False, default=0),
    Column("idempotency_key", Text, unique=True),
    Column("fingerprint", Text),
    # Of its rows as stored; null if they are not ours to measure.
    Column("input_bytes", BigInteger),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Index("jobs_by_status", "status", "position"),
)

# Those of each model's `spec`, in a form that can be searched.
tags = Table(
    "tags",
    metadata,
    Column("model", Text, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
    Column("key", Text, primary_key=True),
    Column("value", Text, nullable=False),
)

# The large values of a ready model, a row each, so that reading one never touches another.
artifacts = Table(
    "artifacts",
    metadata,
    Column("model", Text, ForeignKey("models.id", ondelete="CASCADE"), primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("content", LargeBinary, nullable=False),
)

# A name outlives its versions, so that `name@3` never comes to mean another model.
names = Table(
    "names",
    metadata,
    Column("name", Text, primary_key=True),
    Column("last_version", Integer, nullable=False),
    Column("pinned", Integer),
)

datasets = Table(
    "datasets",
    metadata,
    Column("position", Integer, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("description", JSON, nullable=False),
    Column("created_at", Double, nullable=False),
)

# A pool of workers holds the lease on its jobs by renewing `seen_at`.
pools = Table(
    "pools",
    metadata,
    Column("id", Text, primary_key=True),
    Column("workers", Integer, nullable=False),
    Column("seen_at", Double, nullable=False),
)

# A histogram, kept here so that it covers every worker on every machine.
fit_times = Table(
    "fit_times",
    metadata,
    Column("status", Text, primary_key=True),
    Column("bucket", Integer, primary_key=True),
    Column("fits", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
)
