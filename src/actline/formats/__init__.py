"""Annotation files in and out. `catalogue` lists the formats."""
