"""The public names, and nothing else."""

import importlib as _importlib
import typing as _typing

from graphc.backends import available as _available
from graphc.errors import *
from graphc.ir import Constant as Constant
from graphc.ir import Node as Node
from graphc.ir import Placeholder as Placeholder
from graphc.ir import Variable as Variable
from graphc.ir import default_dtype as default_dtype
from graphc.ops import *
from graphc.ops.seeding import random_state as random_state
from graphc.ops.seeding import seed as seed
from graphc.runtime import Program as Program
from graphc.runtime import batches as batches
from graphc.runtime import compile as compile
from graphc.runtime import run as run
from graphc.runtime import run_chunks as run_chunks
from graphc.runtime.editing import placeholders as placeholders
from graphc.runtime.editing import replace as replace
from graphc.runtime.editing import variables as variables
from graphc.transforms.derivatives.custom_gradient import custom_gradient as custom_gradient
from graphc.transforms.derivatives.grad import Grad as Grad
from graphc.transforms.derivatives.jacobian import Hessian as Hessian
from graphc.transforms.derivatives.jacobian import Jacobian as Jacobian
from graphc.transforms.derivatives.jacobian import Jvp as Jvp
from graphc.transforms.scan import Scan as Scan

backends = _available

# Type checkers cannot read a computed `__all__`. They take star imports and `x as x` as public.
if _typing.TYPE_CHECKING:
    from graphc.show import *
    from graphc.storage import load as load
    from graphc.storage import load_values as load_values
    from graphc.storage import save as save
    from graphc.storage import save_values as save_values
else:
    _LAZY = {
        **dict.fromkeys(["draw", "formula", "latex", "listing", "simplify"], "graphc.show"),
        **dict.fromkeys(["to_networkx", "to_python"], "graphc.show"),
        **dict.fromkeys(["load", "load_values", "save", "save_values"], "graphc.storage"),
    }
    __all__ = sorted(name for name in [*globals(), *_LAZY] if not name.startswith("_"))

    def __getattr__(name: str) -> object:
        """Loads the ways to look at a graph, and files, on first use: no run needs them."""
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(_importlib.import_module(_LAZY[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
