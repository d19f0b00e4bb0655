"""Paths and tables to labelled items and stored vectors. Nothing is embedded here."""
