"""The search behind `auto()`. `search.py` gives the order of its steps."""
