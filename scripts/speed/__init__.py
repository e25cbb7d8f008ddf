"""The training workloads of benchmark.py, and the sides that run them."""
