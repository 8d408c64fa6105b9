"""The training pipeline: corpus preparation, recipes, the loop and resume."""
