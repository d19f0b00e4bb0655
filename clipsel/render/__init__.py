"""Results as terminal text, JSON, CSV and HTML. Nothing is computed here."""
