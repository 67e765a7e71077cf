"""The back ends, which turn a lowered computation into something to call.

`graph.backends` is a function and `graphc.backends` is this package. So that
`import graphc as graph` offers both, calling the package calls the function.

This package is internal, and may change in any release.
"""

import sys
from types import ModuleType

from graphc.backends.base import Executable
from graphc.backends.choice import available, choose, compile_with, preference

__all__ = ["Executable", "available", "choose", "compile_with", "preference"]


class _CallablePackage(ModuleType):
    __call__ = staticmethod(available)


sys.modules[__name__].__class__ = _CallablePackage
