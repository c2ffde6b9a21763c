"""Timelines of steps from long recordings, and forecasts of what comes next."""
