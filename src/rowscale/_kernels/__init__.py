"""The compiled loops. They take buffers and ranges, and know nothing of SciPy."""
