"""The checkpoint format, its transactions, and the catalogue of shipped models."""
