"""Sparse linear algebra with a pattern fixed in NumPy and numbers computed in JAX."""
