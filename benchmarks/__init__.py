"""Measurements against peers. Run each as `python -m benchmarks.NAME --help`."""
