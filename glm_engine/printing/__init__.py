"""A summary for a terminal or a notebook.

It works on the summary's JSON document and needs only the standard library, so the command prints it without NumPy.
"""
