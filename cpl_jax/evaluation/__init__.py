"""Metrics, the score matrix, and what is shown of them."""
