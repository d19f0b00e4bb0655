"""What score, compare, evaluate and load do with tags."""
