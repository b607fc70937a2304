"""A request and its data in, a model out. Only this package and those it imports need numba."""
