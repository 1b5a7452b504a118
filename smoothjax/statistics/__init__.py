"""Binomial bounds, the decisions that follow from them, and sequential tests. NumPy only."""
