"""What follows a fit, be it of a curve or a likelihood: errors, intervals, ties and reports."""
