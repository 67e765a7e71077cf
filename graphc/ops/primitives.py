"""All the operations that a back end sees, besides leaves and `Output`."""

from graphc.ops.batch import (
    AxisToBatchOp,
    BatchBroadcastOp,
    BatchIndexOp,
    BatchSizeOp,
    BatchToAxisOp,
)
from graphc.ops.creation import Iota, Seed
from graphc.ops.elementwise import Elementwise
from graphc.ops.host import HostOp
from graphc.ops.lookup import CheckIndex, GatherOp, ScatterOp
from graphc.ops.matrices import DiagonalOp
from graphc.ops.products import Contract
from graphc.ops.reductions import Reduce
from graphc.ops.reshape import ReshapeOp
from graphc.ops.scan import ScanOp
from graphc.ops.shape import ConcatenateOp
from graphc.ops.sliding import WindowOp
from graphc.ops.views import BroadcastOp, PadOp, SliceOp, TransposeOp, View
