"""Training forecasters on a fold, and scoring them under either protocol."""
