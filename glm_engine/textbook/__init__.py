"""The rules that are applied as the textbook writes them, and aim at no optimum."""
