// Runs CUDA kernels on the CPU. Each thread of a block is a fibre, which runs until it has to wait at
// a barrier or a shuffle. A kernel with a race gives other results when the order is reversed.

#include <ucontext.h>

extern "C" {
void* memcpy(void*, const void*, unsigned long) noexcept;
void* memset(void*, int, unsigned long) noexcept;
}

#define __global__
#define __device__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __shared__ static

#define EXACT(name) \
  inline float name##f(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
EXACT(fabs) EXACT(sqrt) EXACT(floor) EXACT(ceil) EXACT(trunc) EXACT(rint)
inline float copysignf(float a, float b) { return __builtin_copysignf(a, b); }
inline double copysign(double a, double b) { return __builtin_copysign(a, b); }
inline float fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim, gridDim;

namespace {
constexpr int MOST_THREADS = 256, STACK_BYTES = 1 << 17;

struct Barrier { unsigned arrived, round; } block_barrier, warp_barriers[MOST_THREADS / 32];
ucontext_t scheduler, fibres[MOST_THREADS];
char stacks[MOST_THREADS][STACK_BYTES];
bool has_ended[MOST_THREADS], has_moved;
unsigned long long offered[MOST_THREADS];
void (*entry)(void**);
void** parameters;

void wait(Barrier& barrier, unsigned threads) {
  const unsigned round = barrier.round;
  has_moved = true;
  if (++barrier.arrived == threads) barrier = {0, round + 1};
  do swapcontext(&fibres[threadIdx.x], &scheduler);
  while (barrier.round == round);
}

void fibre() {
  entry(parameters);
  has_ended[threadIdx.x] = has_moved = true;
}

// False if some threads wait at a barrier that the others never reach.
bool run_block(bool is_reversed) {
  block_barrier = {};
  memset(warp_barriers, 0, sizeof warp_barriers);
  for (unsigned thread = 0; thread < blockDim.x; thread++) {
    getcontext(&fibres[thread]);
    fibres[thread].uc_stack = {stacks[thread], 0, STACK_BYTES};
    fibres[thread].uc_link = &scheduler;
    makecontext(&fibres[thread], fibre, 0);
    has_ended[thread] = false;
  }
  for (bool is_waiting = true; is_waiting;) {
    is_waiting = has_moved = false;
    for (unsigned turn = 0; turn < blockDim.x; turn++) {
      threadIdx.x = is_reversed ? blockDim.x - 1 - turn : turn;
      if (!has_ended[threadIdx.x]) swapcontext(&scheduler, &fibres[threadIdx.x]);
      is_waiting |= !has_ended[threadIdx.x];
    }
    if (is_waiting && !has_moved) return false;
  }
  return true;
}

template <class... Types> void unpack(void (*kernel)(Types...), void** next) {
  struct Call { Call(void (*kernel)(Types...), Types... values) { kernel(values...); } };
  Call{kernel, *static_cast<Types*>(*next++)...};  // Braces evaluate from left to right.
}
}  // namespace

inline void __syncthreads() { wait(block_barrier, blockDim.x); }

template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
  offered[threadIdx.x] = value;
  wait(warp_barriers[threadIdx.x / 32], 32);
  value = offered[threadIdx.x ^ distance];
  wait(warp_barriers[threadIdx.x / 32], 32);
  return value;
}

template <class T> T atomicCAS(T* address, T expected, T value) {
  const T old = *address;
  if (old == expected) *address = value;
  return old;
}

extern "C" bool run_grid(void (*kernel)(void**), void** arguments, unsigned x, unsigned y,
                         unsigned threads, bool is_reversed) {
  entry = kernel, parameters = arguments, gridDim = {x, y}, blockDim = {threads, 1};
  for (unsigned turn = 0; turn < x * y; turn++) {
    const unsigned block = is_reversed ? x * y - 1 - turn : turn;
    blockIdx = {block % x, block / x};
    if (!run_block(is_reversed)) return false;
  }
  return true;
}
