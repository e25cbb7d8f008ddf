"""Data sets: public ones by name, and readers for your own."""

import lazy_loader

# The names are listed in __init__.pyi. A reader's libraries load when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
