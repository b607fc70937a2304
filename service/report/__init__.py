"""The HTML pages. `aggregates` runs after each fit, and `page` draws the report from what that kept."""
