"""The operations, one family a file. An op's type, value and derivative stand together.

This package is internal, and may change in any release.
"""

from typing import TYPE_CHECKING

from graphc.ops import operators as _operators  # noqa: F401 (it binds them on Node)
from graphc.ops.activations import *
from graphc.ops.arithmetic import *
from graphc.ops.batch import *
from graphc.ops.convolution import *
from graphc.ops.creation import *
from graphc.ops.cumulative import *
from graphc.ops.custom import *
from graphc.ops.einsum import *
from graphc.ops.functions import *
from graphc.ops.gather import *
from graphc.ops.identity import *
from graphc.ops.linalg import *
from graphc.ops.logic import *
from graphc.ops.matrices import *
from graphc.ops.pooling import *
from graphc.ops.powers import *
from graphc.ops.products import *
from graphc.ops.random import *
from graphc.ops.reductions import *
from graphc.ops.shape import *
from graphc.ops.sorting import *
from graphc.ops.statistics import *

# Type checkers follow the star imports themselves, and cannot read a computed list.
if not TYPE_CHECKING:
    __all__ = [name for name in dir() if name[0].isupper() and not name.isupper()]
