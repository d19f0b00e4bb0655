"""What the commands find. The JSON documents are these types."""
