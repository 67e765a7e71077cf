"""A plugin that runs any tests on the stand-in, for those with no GPU. It is slow.

pytest -p tests.backends.cupy.everywhere --backends cupy
"""

import sys

from graphc.backends.cupy import code
from tests.backends.cupy import stand_in

sys.modules["cupy"] = stand_in.create()
code.MOST_UNITS = 1
