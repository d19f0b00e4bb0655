"""Sorts an unlabelled pile into kinds, from the names that a person gives to a few items."""
