"""Generates the manual's reference from the code. `make docs` runs it."""
