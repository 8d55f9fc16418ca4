"""Every supported operator. The function that imports a node is also the one that declines it."""

from litecl.host.operators import arithmetic, constants, convolution, movement, reduction, resize
from litecl.host.operators.declaration import OPERATORS

__all__ = ["OPERATORS", "arithmetic", "constants", "convolution", "movement", "reduction", "resize"]
