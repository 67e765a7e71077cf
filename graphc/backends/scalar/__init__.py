"""Every elementwise function, written once for all the back ends that generate code.

Results are NumPy's. Transcendental functions are within 4 ulp, and call no C library.
"""

from graphc.backends.scalar.protocol import Builder, Shortcuts, Value, Variable
from graphc.backends.scalar.table import FUNCTIONS, apply

__all__ = ["FUNCTIONS", "Builder", "Shortcuts", "Value", "Variable", "apply"]
