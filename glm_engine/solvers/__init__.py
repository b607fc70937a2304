"""A problem, and how its optimum is found: `solve` descends to it, and `refine` makes a `Fit` of that."""
