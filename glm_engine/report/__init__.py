"""A model as an HTML page. `aggregates` sums the rows, and `page` draws the report from the model and those sums."""
