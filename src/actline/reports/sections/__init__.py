"""Each module makes one section of a run's report."""
