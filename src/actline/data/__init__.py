"""Recordings and datasets, read from folders as they lie."""
