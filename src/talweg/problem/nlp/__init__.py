"""A problem as one nonlinear program with sparse first and second derivatives."""
