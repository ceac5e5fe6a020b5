"""Benchmarks beside the package's peers. `python -m benchmarks --help` lists them."""
