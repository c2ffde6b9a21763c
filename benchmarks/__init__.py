"""Timings. `python -m benchmarks` runs the main ones; backbones, extraction and live run alone."""
