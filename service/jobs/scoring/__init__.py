"""Predictions for more rows than memory holds: Parquet in, Parquet out, a batch at a time."""
