"""Tokenizers, vocabularies, gaps, corpora and embeddings."""
