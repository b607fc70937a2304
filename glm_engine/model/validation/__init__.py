"""A model against rows: its scores, another model's, and the rows that it was trained on."""
