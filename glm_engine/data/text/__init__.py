"""Cells of text, as a CSV file or a sheet holds them: a survey says what they are, and a conversion makes them so."""
