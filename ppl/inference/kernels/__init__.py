"""Kernels, one a file. Each is a description, which `transition` binds to a target."""
