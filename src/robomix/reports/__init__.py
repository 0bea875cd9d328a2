"""Validation metrics, and the HTML pages that commands write. They know only arrays and JSON."""
