"""Bytes to the pixels and the words that a person would see."""
