"""Encoders turn pictures and texts into unit vectors."""
