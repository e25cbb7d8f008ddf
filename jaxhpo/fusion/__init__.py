"""Many traced programs in, one out.

`trace` records a JAX function at its true shapes. Traces with one key differ only in sizes and
constants, and `merge` turns them into one padded program that computes any of them.
"""

from jaxhpo.fusion.cost import Cost
from jaxhpo.fusion.merging import Merged, merge
from jaxhpo.fusion.padded import fit
from jaxhpo.fusion.rows import with_rows
from jaxhpo.fusion.tracing import Trace, difference, trace

__all__ = ["Cost", "Merged", "Trace", "difference", "fit", "merge", "trace", "with_rows"]
