"""Reads and writes user files, and downloads data sets."""
