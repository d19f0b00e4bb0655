"""Items to unit vectors."""
