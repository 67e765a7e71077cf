// A tiled matrix product. Its factors are read through functions from a position to an offset, so
// it serves convolutions and stacks of matrices too, with no copies.

// One factor. `line` runs along the axes that only it has, and `step` along the summed ones. WIDTH
// elements are read at once, in the direction that IS_DEEP tells.
template <int WIDTH_, bool IS_DEEP_, class T, class Line, class Step> struct Factor {
  static constexpr int WIDTH = WIDTH_;
  static constexpr bool IS_DEEP = IS_DEEP_;
  const T* data;
  Line line;
  Step step;
};

template <int WIDTH, bool IS_DEEP, class T, class Line, class Step>
INLINE Factor<WIDTH, IS_DEEP, T, Line, Step> factor(const T* data, Line line, Step step) {
  return {data, line, step};
}

// A thread's share of LINES x DEPTH elements of a factor, on their way to shared memory.
template <class T, class Index, class F, int LINES, int DEPTH, int THREADS> struct Panel {
  static constexpr int PITCH = LINES + 4;
  static constexpr int ACROSS = (F::IS_DEEP ? DEPTH : LINES) / F::WIDTH;
  static constexpr int DOWN = F::IS_DEEP ? LINES : DEPTH;
  static constexpr int TURNS = (ACROSS * DOWN + THREADS - 1) / THREADS;

  const F& factor;
  Index starts[TURNS];
  Pack<T, F::WIDTH> held[TURNS];

  static INLINE int across() { return threadIdx.x % ACROSS * F::WIDTH; }
  static INLINE int down(int turn) { return threadIdx.x / ACROSS + turn * (THREADS / ACROSS); }
  static INLINE int line(int turn) { return F::IS_DEEP ? down(turn) : across(); }
  static INLINE int step(int turn) { return F::IS_DEEP ? across() : down(turn); }
  static INLINE bool takes_part() { return ACROSS * DOWN >= THREADS || down(0) < DOWN; }

  // Lines past the end repeat the first: their results are never stored.
  INLINE Panel(const F& factor, Index first, Index lines) : factor(factor) {
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++)
      starts[turn] = factor.line(first + line(turn) < lines ? first + line(turn) : 0);
  }

  INLINE void fetch(Index first, Index stop) {
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      held[turn] = {};
      if (takes_part() && first + step(turn) < stop)
        held[turn] = load<F::WIDTH>(factor.data + (starts[turn] + factor.step(first + step(turn))));
    }
  }

  INLINE void put(T* panel) const {
    if (!takes_part()) return;
#pragma unroll
    for (int turn = 0; turn < TURNS; turn++) {
      T* to = panel + step(turn) * PITCH + line(turn);
      if constexpr (F::IS_DEEP) {
#pragma unroll
        for (int lane = 0; lane < F::WIDTH; lane++) to[lane * PITCH] = held[turn].lane[lane];
      } else {
        store(to, held[turn]);
      }
    }
  }
};

// How a block's LINES rows, or columns, are dealt out: OWN to a thread, as a pack from each band.
template <class T, int LINES, int OWN> struct Deal {
  static constexpr int PACK = OWN * sizeof(T) < 16 ? OWN : 16 / sizeof(T);
  static constexpr int BANDS = OWN / PACK, BAND = LINES / BANDS, THREADS = LINES / OWN;

  static INLINE void read(const T* from, int thread, T (&to)[OWN]) {
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
      const Pack<T, PACK> pack = load<PACK>(from + band * BAND + thread * PACK);
#pragma unroll
      for (int lane = 0; lane < PACK; lane++) to[band * PACK + lane] = pack.lane[lane];
    }
  }

  static INLINE void write(T* to, int thread, const T (&from)[OWN]) {
#pragma unroll
    for (int band = 0; band < BANDS; band++) {
      Pack<T, PACK> pack;
#pragma unroll
      for (int lane = 0; lane < PACK; lane++) pack.lane[lane] = from[band * PACK + lane];
      store(to + band * BAND + thread * PACK, pack);
    }
  }
};

// The work of one block: ROWS x COLUMNS results, OWN_ROWS x OWN_COLUMNS in each thread's registers.
// The grid's x counts the tiles of each matrix in a stack, and its y the parts of the sum.
template <class T, class Index, int ROWS, int COLUMNS, int DEPTH, int OWN_ROWS, int OWN_COLUMNS>
struct Tile {
  using Rows = Deal<T, ROWS, OWN_ROWS>;
  using Columns = Deal<T, COLUMNS, OWN_COLUMNS>;
  static constexpr int THREADS = Rows::THREADS * Columns::THREADS;
  static constexpr int LEFT = DEPTH * (ROWS + 4), PANELS = LEFT + DEPTH * (COLUMNS + 4);
  static constexpr int PITCH = COLUMNS + 4, BAND = Rows::BAND * PITCH;

  Index rows, columns, first_row, first_column, matrix;
  int y, x;
  T sums[OWN_ROWS][OWN_COLUMNS] = {};

  static INLINE T* shared() {
    __shared__ Pack<T, 16 / sizeof(T)> packs[(2 * PANELS > BAND ? 2 * PANELS : BAND) * sizeof(T) / 16];
    return packs->lane;
  }

  INLINE Tile(Index rows, Index columns) : rows(rows), columns(columns) {
    const uint32 across = (columns + COLUMNS - 1) / COLUMNS, down = (rows + ROWS - 1) / ROWS;
    first_column = Index(blockIdx.x % across) * COLUMNS;
    first_row = Index(blockIdx.x / across % down) * ROWS;
    matrix = blockIdx.x / across / down;
    // A warp takes a compact patch, which needs the fewest reads of shared memory.
    constexpr int WIDE = Columns::THREADS < 8 ? Columns::THREADS : 8, WARPS = Columns::THREADS / WIDE;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    x = warp % WARPS * WIDE + lane % WIDE;
    y = warp / WARPS * (32 / WIDE) + lane / WIDE;
  }

  // While one pair of panels is multiplied, the next is on its way.
  template <class A, class B> INLINE void multiply(Index depth, const A& a, const B& b) {
    const Index share = ((depth + DEPTH - 1) / DEPTH + gridDim.y - 1) / gridDim.y * DEPTH;
    const Index start = share * blockIdx.y, stop = start + share < depth ? start + share : depth;
    Panel<T, Index, A, ROWS, DEPTH, THREADS> left(a, first_row, rows);
    Panel<T, Index, B, COLUMNS, DEPTH, THREADS> right(b, first_column, columns);
    left.fetch(start, stop);
    right.fetch(start, stop);
    int half = 0;
#pragma unroll 1
    for (Index step = start; step < stop; step += DEPTH, half ^= 1) {
      T* panels = shared() + half * PANELS;
      left.put(panels);
      right.put(panels + LEFT);
      __syncthreads();
      left.fetch(step + DEPTH, stop);
      right.fetch(step + DEPTH, stop);
      accumulate(panels, panels + LEFT);
    }
  }

  INLINE void accumulate(const T* left, const T* right) {
#pragma unroll
    for (int step = 0; step < DEPTH; step++) {
      T a[OWN_ROWS], b[OWN_COLUMNS];
      Rows::read(left + step * (ROWS + 4), y, a);
      Columns::read(right + step * (COLUMNS + 4), x, b);
#pragma unroll
      for (int i = 0; i < OWN_ROWS; i++)
#pragma unroll
        for (int j = 0; j < OWN_COLUMNS; j++) sums[i][j] = fma(a[i], b[j], sums[i][j]);
    }
  }

  // Calls `epilogue(row, column, pack)` on every result. They pass through shared memory, a band at
  // a time, so that the epilogue is a short loop whose accesses are to whole rows.
  template <int WIDTH, int UNROLL, class Epilogue> INLINE void finish(Epilogue epilogue) {
    constexpr int ACROSS = COLUMNS / WIDTH, DOWN = THREADS / ACROSS;
    const int down = threadIdx.x / ACROSS, across = threadIdx.x % ACROSS * WIDTH;
#pragma unroll 1
    for (int band = 0; band < Rows::BANDS; band++) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < OWN_ROWS; i++)
        if (i / Rows::PACK == band)
          Columns::write(shared() + (y * Rows::PACK + i % Rows::PACK) * PITCH, x, sums[i]);
      __syncthreads();
      const Index first = first_row + band * Rows::BAND;
      const int count = rows - first < Rows::BAND ? rows - first : Rows::BAND;
      if (first_column + across >= columns) continue;
#pragma unroll UNROLL
      for (int row = down; row < count; row += DOWN)
        epilogue(first + row, first_column + across, load<WIDTH>(shared() + row * PITCH + across));
    }
  }
};
