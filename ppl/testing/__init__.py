"""Checks for kernels that you write or compose."""

from ppl.testing.invariance import check_kernel

__all__ = ["check_kernel"]
