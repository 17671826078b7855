"""Benchmarks: `python -m benchmarks` prints the comparison; asv runs `suite`."""
