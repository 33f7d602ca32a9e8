"""The lab: comparisons, sweeps and basins, with their tables, figures and reports.

A call runs `entrants` on a `terrain`, and returns a `study` of their `laps`. Its paths become a
`scene` and its progress a `convergence` chart, which `drawing` hands to Matplotlib and `report`
to Plotly. Neither library is loaded until something is drawn.
"""
