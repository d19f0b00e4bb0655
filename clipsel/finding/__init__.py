"""Finds one thing in an unsorted pile."""
