"""Users' tables, and the shards in which a pass over them runs."""
