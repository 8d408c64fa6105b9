"""Autoencoder and imputer inference on token lists."""
