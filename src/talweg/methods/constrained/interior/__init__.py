"""The primal-dual interior-point method of Wächter and Biegler (2006).

"On the implementation of an interior-point filter line-search algorithm for large-scale nonlinear
programming", Mathematical Programming 106. Equations, letters and constants are the paper's.
"""
