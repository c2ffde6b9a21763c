"""Sweeps: a grid of settings × folds × seeds, ending in a table."""
