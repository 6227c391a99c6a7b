"""From a Python function and its data to a log joint, as a list of terms over one graph."""
