"""open_clip models: loading them, and running them on ONNX Runtime or torch."""
