"""Fitting, beside the fastest peers: python -m benchmarks.fitting DATA_FOLDER [PROBLEM ...] [--ours]"""
