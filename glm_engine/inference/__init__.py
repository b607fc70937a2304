"""What a fit means: standard errors, tests and findings."""
