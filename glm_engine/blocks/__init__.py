"""The training rows as solvers see them, and the compiled sums over them."""
