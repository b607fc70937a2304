"""The Hessian in the forms that designs allow, and its factorizations. Nothing here knows of rows or families."""
