"""Arithmetic on vectors: no files, no printing."""
