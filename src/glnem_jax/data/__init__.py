"""Tables, matrices and graphs in; checked arrays for the model out."""

from .design import Design, build_design
from .formula import is_plain_formula
from .network import Network
from .pairs import Pairs

__all__ = ["Design", "Network", "Pairs", "build_design", "is_plain_formula"]
