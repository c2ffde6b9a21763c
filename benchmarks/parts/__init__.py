"""The parts of `python -m benchmarks`.

A part's docstring is its method. Its `rows(options, folder)` yields a header, then the figures.
"""
