"""auto() against the plain GLM and three boosters: held-out deviance, and time."""
