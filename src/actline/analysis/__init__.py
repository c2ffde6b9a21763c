"""Answers from timelines: statistics, and departures from a procedure. Nothing here needs torch."""
