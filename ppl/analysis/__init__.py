"""What can be proved about a traced model, from its graph alone.

Rules are keyed by primitive name. A primitive with no rule is taken to depend on all of its inputs,
nonlinearly, so a gap in the tables costs speed and never correctness.
"""
