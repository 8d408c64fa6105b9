"""Model analyses that return plain data, for the pages and the figures."""
