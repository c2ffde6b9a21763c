"""Colours, shapes and text, for reports, notebooks and the terminal. Standard library only."""
