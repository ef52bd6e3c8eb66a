"""CT physics: geometries, projectors, FBP, iterative solvers, measured scans and phantoms."""

import lazy_loader

# The public names are declared in __init__.pyi, and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
