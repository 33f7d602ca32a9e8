"""Batches of small problems with constraints, solved by SQP in compiled code."""
