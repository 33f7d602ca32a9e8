"""The lab: comparisons, sweeps and basins of attraction, with their tables, figures and reports.

Each part imports only from those below it.

studies
    The public calls and their results.
figures, report
    Renderers: Matplotlib for pictures, which is not loaded until it draws, and an HTML page.
live
    The methods and a traced function as WebAssembly, which a page runs.
views
    What a picture or a table shows, as plain data: a `Scene` of paths, a `Chart`, a `Table`.
runs
    A `Solver` (a method with its options) is tuned and run on a `Benchmark` (a problem with its
    known minima), which gives a `TimedRun`.
functions, plane
    The classic test functions, and the plane through the variables that a picture shows.
"""
