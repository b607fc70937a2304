"""A model as a rating table, and the product of several models."""
