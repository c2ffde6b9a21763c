"""Run folders: training over folds, scoring, and finding the models in them."""
