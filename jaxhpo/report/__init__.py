"""A study as a page to share, and each of its plots as a function."""

import lazy_loader

# The command line uses the text helpers here without waiting for matplotlib.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
