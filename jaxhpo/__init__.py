"""Tune neural networks with population optimizers on JAX."""

import lazy_loader

# The names in __init__.pyi load on first use, so `jaxhpo --help` never waits for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
