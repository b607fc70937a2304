"""A fitted model: its stored form, and all that it can answer. Nothing here needs numba."""
