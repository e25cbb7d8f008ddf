"""The parts of benchmark.py: the sweeps and the sides that run them, and the single figures."""
