"""Timings, and the plain networks that they are measured against."""
