"""Builds everything in `checkpoints/`, and reads its stored results."""
