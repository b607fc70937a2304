"""Choosing how strongly to penalise: by cross-validation for `penalty`, and by REML for smooths and random effects."""
