"""How a product is cut up, to fit the registers and the caches.

The right factor runs along the lanes. The left one alone has the rows, which are counted as one
axis however many they are. Other parallel axes make separate products, and the reduced ones are
the depth.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from graphc.backends.native.kernels.loops import UNROLLED
from graphc.backends.native.kernels.wishes import WISHES_BYTES
from graphc.backends.native.target import Target
from graphc.schedule.kernel import Kernel, Store
from graphc.schedule.memory import CACHE_LINE

ROWS_WORTH_PACKING = 32
"""With fewer rows than this, a band is not read often enough to be worth copying."""

_KIB = 1024
WISHES, LEFT_COPY, RIGHT_COPY, SUMS = 0, WISHES_BYTES, 128 * _KIB, 768 * _KIB
"""Where each starts in a thread's scratch memory. A caller's stack may be too small for them."""

_TALLEST_TILE = 8
_FEW_EXAMPLES = 32
_MANY_ROWS = 256
_TILES_PER_EPILOGUE = 2
_DEEPEST_BLOCK = 1024
_MOST_BLOCKS = 256  # Adding up more short blocks than this would lose digits that deep ones keep.
_UNCUT = 1.25  # A depth of up to so many blocks stays whole, which saves a pass over the sums.
# Rows that lie this many bytes apart compete for a few lines of each cache, and defeat prefetching.
_FAR = 1024
# Of steps that lie apart, only a short block stays in the first cache. From this many bytes on, a
# deep one is much slower.
_SHORT_BLOCK, _WELL_APART = 128, 256
# A far factor is copied once for each band, so bands are wide, and so shallow that a panel of this
# many bytes stays in the first cache beside the copy.
_NEAR_PANEL, _COLUMNS_PER_COPY = 24 * _KIB, 512
# The bytes across a band, and in all of it. The left factor is read once for each band.
_NARROWEST_BAND, _WIDEST_BAND = 256, 2048
_AMPLE_BAND, _LARGEST_BAND = 256 * _KIB, 512 * _KIB
# A band is copied again for each stretch of rows, which costs as much as taking 16 rows through it.
_STRETCH_ROWS, _STRETCH_BYTES = 1152, 2304 * _KIB
_PANELS_WORTH_A_MASK = 4
# A far factor that is read too seldom to copy is taken so many steps at a time, each of which the
# processor follows as a stream.
_THIN_BLOCK, _THIN_BAND = 48, 8 * _KIB
_DISTANT = 6 * _KIB * _KIB  # Weights of this size come from the last cache or from memory.


class Blocking:
    """A tile is `height` rows of `vectors`, and lies in registers.

    A panel of the right factor is as wide as a tile. A band is as many panels as stay in the second
    cache while the rows pass, and they share each group of rows while that is in the first.
    """

    def __init__(self, kernel: Kernel, target: Target, has_few_rows: bool = False) -> None:
        assert kernel.lane is not None
        self.kernel, self.lane = kernel, kernel.lane
        self.dtype = kernel.terms[kernel.reductions[0]].dtype
        self.lanes = target.vector_bytes // self.dtype.itemsize
        self.left, self.right = (kernel.accesses[x].strides for x in kernel.factors())
        self.streams_right = kernel.accesses[kernel.factors()[1]].stream is not None

        parallel = self._countable(kernel.axes_of("parallel"))
        self.rows = tuple(n for n in parallel if self.left[n] and not self.right[n])
        self.groups = tuple(n for n in parallel if n != self.lane and n not in self.rows)
        depth = self._depth()
        assert self.right[depth[-1]], "the tiles count their steps by the right factor's offset"

        self.vectors, self.height = self._tile_shape(target.registers)
        self.width = self.vectors * self.lanes
        self.is_one_panel = self._count((self.lane,)) <= self.width

        # A copy needs blocks of a known size, and those of a few examples would be too short.
        is_long = not any(kernel.axes[n].batched for n in depth[1:])
        self.must_pack = self.right[self.lane] != 1
        self.is_spread, may_pay = self._reasons_to_pack(self.right[depth[-1]], target)
        self.may_pack = self.must_pack or (is_long and may_pay and not has_few_rows)
        self._left_pitch = self._bytes(self.left[depth[-1]])
        self.is_apart = self._left_pitch >= CACHE_LINE
        """Whether the left factor's steps along the depth lie in different cache lines."""
        is_across = (
            self._left_pitch >= _FAR and is_long and [self.left[n] for n in self.rows] == [1]
        )
        self.packs_left = is_across and not self.is_one_panel

        room = _room_for_band(target.l2_bytes)
        deepest, broadest = self._limits(room, has_few_rows or (is_across and self.is_one_panel))
        # Short panels stay in the first cache, and a wide one takes more tiles to pay for its way.
        self.group = _TILES_PER_EPILOGUE * self.height * (self.vectors if self.is_apart else 1)
        """The rows that go through a band, and then the epilogue, together."""
        first, self.block, self.steps = self._cut(depth, deepest)
        self.outside = self._countable(depth[:first])
        self.inside = depth[first:]
        """The depth axes that a tile runs over: of the first, `block` steps, or all if None."""
        self.band = self.width * self._panels(min(room // max(self.steps, 1), broadest))
        joined = math.lcm(UNROLLED, self.vectors)
        self.step = self.vectors if self.band % (joined * self.lanes) else joined
        """The vectors that bands start at whole numbers of, and that threads share out."""
        longest = min(_STRETCH_ROWS, _STRETCH_BYTES // self._bytes(self.band))
        self.stretch = longest - longest % self.height
        """The rows whose sums are kept from one block of the depth to the next."""

        self.home = self._home(target)
        """The store into whose place the tiles can write their sums, without an epilogue."""
        large = target.l2_bytes // 2
        sizes = (kernel.axes[n].size for n in (*self.rows, self.lane) if not kernel.axes[n].batched)
        are_kept = self.home is not None or self.block is not None
        self.has_large_sums = are_kept and self._bytes(math.prod(sizes)) >= large
        self.is_large = self.has_large_sums or self._span(self.left) >= large
        """Whether a single example's left factor or sums crowd the second cache."""
        is_streamed = any(access.stream for access in kernel.accesses)
        # A narrow tile's sums are few enough to ask for at once, and its steps too brief to pause.
        can_pause = self._bytes(self.width) > CACHE_LINE and not has_few_rows
        self.looks_ahead = can_pause and (self.is_large or is_streamed)

    @property
    def scratch_bytes(self) -> int:
        """A thread's room for the copies and the sums."""
        keeps = self.block is not None and not (self.home and self.home.mode == "set")
        kept = int(min(self._count(self.rows), self.stretch)) if keeps else 0
        return SUMS + self._bytes(max(kept, self.group) * self.band)

    @property
    def suffers_from_few_rows(self) -> bool:
        """Whether few rows would read a right factor from memory in long strides, uncopied."""
        pitch = self._bytes(self.right[self.inside[-1]])
        # Steps that lie a whole multiple of `_FAR` apart can use only a part of each cache.
        nbytes = self._span(self.right) * (1 if pitch % _FAR else 2)
        is_distant = self.streams_right or nbytes >= _DISTANT
        fewest = self._per_example(self.rows)
        return is_distant and pitch >= _FAR and not self.must_pack and fewest < ROWS_WORTH_PACKING

    def is_matrix(self, strides: Sequence[int]) -> bool:
        """Whether the rows of an operand are evenly spaced."""
        axes, pairs = self.kernel.axes, itertools.pairwise(self.rows)
        return all(strides[outer] == strides[inner] * axes[inner].size for outer, inner in pairs)

    def _bytes(self, elements: int) -> int:
        return abs(elements) * self.dtype.itemsize

    def _span(self, strides: Sequence[int]) -> int:
        """The bytes from an operand's first element to its last, for one example."""
        return sum(self._bytes(n) * (axis.size - 1) for axis, n in zip(self.kernel.axes, strides))

    def _per_example(self, axes: Sequence[int]) -> int:
        return math.prod(self.kernel.axes[n].size for n in axes)

    def _count(self, axes: tuple[int, ...]) -> float:
        chosen = [self.kernel.axes[n] for n in axes]
        return math.prod(math.inf if axis.batched else axis.size for axis in chosen)

    def _countable(self, axes: list[int]) -> tuple[int, ...]:
        """Of axes that are counted as one, only the outermost may vary in length."""
        return tuple(sorted(axes, key=lambda n: not self.kernel.axes[n].batched))

    def _depth(self) -> list[int]:
        """The reduced axes, outermost first. Only with the batch outside can a band be copied."""
        axes = sorted(self.kernel.axes_of("reduced"), key=lambda n: self.right[n] == 1)
        last = axes[-1]
        may_move = self.kernel.axes[last].batched and 1 not in (self.left[last], self.right[last])
        is_worth_it = self._count(self.rows) >= ROWS_WORTH_PACKING
        if may_move and is_worth_it and self._count(tuple(axes[-2:-1])) >= _FEW_EXAMPLES:
            return [last, *axes[:-1]]
        return axes

    def _reasons_to_pack(self, pitch: int, target: Target) -> tuple[bool, bool]:
        """Whether the right factor's steps are spread out, and whether a copy of it may pay."""
        rows, widest = self._count(self.rows), target.vector_bytes * _most_vectors(target.registers)
        # Many rows pay for the copy of a band that is only a little spread out.
        has_many_rows = _MANY_ROWS <= rows < math.inf
        is_spread = self._bytes(pitch) >= widest * (2 if has_many_rows else 4)
        # Vectors lie out of line in ragged rows, and may do so in a caller's array.
        is_ragged = pitch % self.lanes != 0 and self._count((self.lane,)) > self.lanes
        is_awkward = is_spread or is_ragged or self.streams_right
        return is_spread, has_many_rows or (is_awkward and rows >= ROWS_WORTH_PACKING)

    def _limits(self, room: int, is_thin: bool) -> tuple[int, int]:
        """The steps that a block aims for, and the most bytes across a band."""
        if self.packs_left:
            broadest = self._bytes(_COLUMNS_PER_COPY)
            near = _NEAR_PANEL // self._bytes(self.width)
            return max(min(_SHORT_BLOCK, near, room // broadest), 1), broadest
        wanted = _THIN_BLOCK if is_thin else _SHORT_BLOCK if self.is_apart else _DEEPEST_BLOCK
        steps = self._per_example(self.kernel.axes_of("reduced"))
        longest = _SHORT_BLOCK if self._left_pitch >= _WELL_APART else _DEEPEST_BLOCK
        deepest = min(max(wanted, steps // _MOST_BLOCKS), longest)
        return min(deepest, room // _NARROWEST_BAND), _THIN_BAND if is_thin else _WIDEST_BAND

    def _tile_shape(self, registers: int) -> tuple[int, int]:
        """It leaves registers for one step's factors."""
        axis = self.kernel.axes[self.lane]
        needed = 2 if axis.batched else math.ceil(axis.size / self.lanes)
        vectors = _evenly(needed, _most_vectors(registers))
        height = min((registers - vectors - 2) // vectors, _TALLEST_TILE)
        rows = self._count(self.rows)
        return vectors, _evenly(int(rows), height) if rows < 4 * height else height

    def _panels(self, nbytes: int) -> int:
        """How many a band has, if it may be `nbytes` across. A batch is taken panel by panel."""
        size, _, is_batched = self.kernel.axes[self.lane]
        needed = 1 if is_batched else math.ceil(size / self.width)
        return _evenly(needed, max(nbytes // self._bytes(self.width), 1))

    def _cut(self, depth: list[int], most: int) -> tuple[int, int | None, int]:
        """The depth axis that is cut, a block's length on it, and its steps: about `most`."""
        if (whole := self._count(tuple(depth))) <= _UNCUT * most:
            return 0, None, int(whole)
        steps = 1
        for position in reversed(range(len(depth))):
            size, _, is_batched = self.kernel.axes[depth[position]]
            room = max(most // steps, 1)
            if is_batched and (position == 0 or self.may_pack or self.packs_left):
                return position, room, steps * room
            if is_batched:
                size = _FEW_EXAMPLES
            elif size > room:
                return position, _evenly(size, room), steps * _evenly(size, room)
            steps *= max(size, 1)
        return 0, None, steps

    def _home(self, target: Target) -> Store | None:
        store, *others = self.kernel.stores
        if others or store.value != self.kernel.reductions[0]:
            return None
        strides, columns = self.kernel.accesses[store.operand].strides, self._count((self.lane,))
        # A ragged end takes masked stores, which are slow on AVX2.
        is_wide = _PANELS_WORTH_A_MASK * self.width < columns < math.inf
        fits = columns % self.lanes == 0 or is_wide or target.has_masks
        is_plain = store.mode in ("set", "accumulate") and strides[self.lane] == 1
        return store if is_plain and self.is_matrix(strides) and fits else None


def blockings(kernel: Kernel, target: Target) -> tuple[Blocking, Blocking | None]:
    """The usual one, and another for fewer rows than are worth packing, if they need their own."""
    usual = Blocking(kernel, target)
    return usual, Blocking(kernel, target, True) if usual.suffers_from_few_rows else None


def _room_for_band(l2_bytes: int) -> int:
    """A quarter of the cache, or up to half of a small one, where narrow bands would cost more."""
    return min(max(l2_bytes // 4, _AMPLE_BAND), l2_bytes // 2, _LARGEST_BAND)


def _most_vectors(registers: int) -> int:
    return registers // 8


def _evenly(total: int, most: int) -> int:
    """The size of the fewest equal pieces, of at most `most`, that cover `total`."""
    return math.ceil(total / math.ceil(total / most))
