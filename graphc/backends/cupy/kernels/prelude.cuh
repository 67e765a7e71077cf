// What every generated kernel may use. NVRTC has no standard headers, so this needs none.

typedef signed char int8;
typedef short int16;
typedef int int32;
typedef long long int64;
typedef unsigned char uint8;
typedef unsigned short uint16;
typedef unsigned int uint32;
typedef unsigned long long uint64;
typedef float float32;
typedef double float64;

#define INLINE __device__ __forceinline__

template <class To, class From> INLINE To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Only stored and converted: its arithmetic is done in float32.
struct float16 {
  uint16 bits;
};

#ifdef __CUDA_ARCH__
INLINE float32 widen(float16 x) {
  float32 y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}
INLINE float16 narrow(float32 x) {
  float16 y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
}
INLINE float16 narrow(float64 x) {
  float16 y;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x));
  return y;
}
#else
INLINE float32 widen(float16 x) { return bit_cast<_Float16>(x); }
template <class T> INLINE float16 narrow(T x) { return bit_cast<float16>(_Float16(x)); }
#endif

// Neighbours in memory, moved by one instruction.
template <class T, int N> struct alignas(sizeof(T) * N) Pack {
  T lane[N];
};

template <int N, class T> INLINE Pack<T, N> load(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

template <int N, class T> INLINE void store(T* to, Pack<T, N> pack) {
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

// Keeps a run's first bad index. The record's second word points into the host's memory.
INLINE void report(int64* record, int64 tag, int64 value) {
  if (atomicCAS(reinterpret_cast<uint64*>(record), 0ull, uint64(tag)) == 0) {
    int64* host = reinterpret_cast<int64*>(record[1]);
    host[0] = tag;
    host[1] = value;
  }
}

// The value of the thread whose number in the warp differs from ours by the bit `distance`.
template <class T> INLINE T exchange(T value, int distance) {
  uint64 word = 0;
  memcpy(&word, &value, sizeof value);
  word = sizeof value > 4 ? __shfl_xor_sync(~0u, word, distance)
                          : __shfl_xor_sync(~0u, uint32(word), distance);
  memcpy(&value, &word, sizeof value);
  return value;
}

template <int THREADS> INLINE uint64* mailboxes() {
  __shared__ uint64 words[THREADS];
  return words;
}

// Reduces, in a fixed order, over each TEAM of threads that are STEP apart. All the threads of the
// block must call it, and the first of each team gets the result.
template <int THREADS, int STEP, int TEAM, auto combine, class T> INLINE T team_reduce(T value) {
  constexpr int SPAN = STEP * TEAM;
#pragma unroll
  for (int distance = STEP; distance < (SPAN < 32 ? SPAN : 32); distance *= 2)
    value = combine(value, exchange(value, distance));
  if constexpr (SPAN > 32) {
    constexpr int APART = STEP < 32 ? 32 : STEP;
    uint64* own = mailboxes<THREADS>() + threadIdx.x;
    memcpy(own, &value, sizeof value);
    __syncthreads();
    if (threadIdx.x % SPAN < STEP) {
#pragma unroll
      for (int distance = APART; distance < SPAN; distance += APART)
        value = combine(value, bit_cast<T>(own[distance]));
    }
    __syncthreads();
  }
  return value;
}
