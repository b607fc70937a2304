"""Average marginal effects: how the mean prediction changes with each column."""
