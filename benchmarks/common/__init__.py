"""Helpers of the benchmarks. They use relative imports, since run.py and gpu.py import this package as `common`."""
