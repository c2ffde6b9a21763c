"""Says what is in a file or folder, and what is wrong with it. Nothing here needs torch."""
