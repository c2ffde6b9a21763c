"""Self-contained HTML pages about runs and new recordings. Nothing here needs torch."""
