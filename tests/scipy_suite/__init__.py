"""SciPy's installed tests, run against Talweg: `python -m tests.scipy_suite [pytest options]`."""
