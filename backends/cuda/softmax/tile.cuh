// Moving runs of elements between device memory and a tile in shared memory.
//
// A tile lies as far past a 16-byte boundary as its run does, so all but the run's ends move as
// whole vectors. Kernels then read the tile by column, which keeps addresses out of the order of
// additions.
#pragma once

#include "common/call.cuh"
#include "common/element.cuh"

#include <cuda_pipeline_primitives.h>

namespace tsv::softmax {

constexpr int kVectorBytes = 16;
constexpr int kLineBytes = 128;

template <typename T>
constexpr int kPerVector = kVectorBytes / sizeof(T);

// Thread `lane` of the `lanes`, a power of two, that share some work.
struct Crew {
  int lane;
  int lanes;
};

__device__ inline char *shared_memory() {
  extern __shared__ __align__(128) char bytes[];
  return bytes;
}

// The shared memory for `count` elements, with room for their shift and for PackReader's excess.
constexpr int tile_bytes(int64_t count, size_t element_bytes) {
  return static_cast<int>(ceil_div(count * element_bytes, kVectorBytes) + 2) * kVectorBytes;
}

__device__ inline int bits_of(int power_of_two) { return __ffs(power_of_two) - 1; }

// Whether i lies in [0, count).
__device__ inline bool is_below(int i, int count) {
  return static_cast<unsigned>(i) < static_cast<unsigned>(count);
}

__device__ inline unsigned low_bits(const void *address) {
  return static_cast<unsigned>(reinterpret_cast<uintptr_t>(address));
}

template <typename T>
__device__ T *tile_like(char *room, const T *run) {
  return reinterpret_cast<T *>(room + low_bits(run) % kVectorBytes);
}

// A run as aligned packs of N elements, and the loose elements before and after them. If its
// stride is not 1, all are loose.
template <typename T, int N = kPerVector<T>>
struct Run {
  static constexpr unsigned kPackBytes = N * sizeof(T);
  int head, packs, loose;
  unsigned first_slot; // how many packs past an aligned address the first one lies

  __device__ Run(const T *start, int64_t step, int count) {
    const int to_boundary = static_cast<int>((0u - low_bits(start)) % kPackBytes / sizeof(T));
    head = step == 1 ? min(to_boundary, count) : count;
    packs = static_cast<int>(static_cast<unsigned>(count - head) / N);
    loose = count - packs * N;
    first_slot = low_bits(start + head) / kPackBytes;
  }

  // The crew starts at a cache line, so the first pack of some lanes is negative: they skip it.
  __device__ int first_pack(Crew crew) const {
    constexpr int kPerLine = kLineBytes / kPackBytes;
    return crew.lane - (packs > 0 ? first_slot & (min(crew.lanes, kPerLine) - 1) : 0);
  }
  __device__ bool has_pack(int pack) const { return is_below(pack, packs); }
  __device__ int pack_column(int pack) const { return head + pack * N; }
  __device__ int loose_column(int i) const { return i < head ? i : i + packs * N; }
};

__device__ inline void prefetch(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// The two loads below bring their whole line into L2. Where neighbouring blocks share lines, device
// memory then serves each once, and not in halves.
template <typename T>
__device__ void start_copy(T *to, const T *from) {
#if __CUDA_ARCH__ >= 800
  const auto slot = static_cast<unsigned>(__cvta_generic_to_shared(to));
  if constexpr (sizeof(T) == kVectorBytes)
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16;" ::"r"(slot), "l"(from));
  else
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], %2;" ::"r"(slot), "l"(from),
                 "n"(sizeof(T)));
#else
  *to = *from;
#endif
}

template <typename T>
__device__ T load_with_line(const T *from) {
  if constexpr (sizeof(T) != kVectorBytes) {
    return *from;
  } else {
    uint4 bits;
    asm("ld.global.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
        : "l"(from));
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
  }
}

// Starts *to(i) = *from(i) for the crew's share of [0, count); await_tiles ends it. Elements too
// small for an asynchronous copy go through registers, several at a time.
template <int InFlight = 4, typename To, typename From>
__device__ void fetch(int count, Crew crew, To to, From from) {
  using T = std::remove_reference_t<decltype(*to(0))>;
#pragma unroll 1
  for (int first = crew.lane; first < count; first += InFlight * crew.lanes) {
    T held[InFlight];
#pragma unroll
    for (int k = 0, i = first; k < InFlight; ++k, i += crew.lanes) {
      if (!is_below(i, count)) continue;
      if constexpr (sizeof(T) >= 4)
        start_copy(to(i), from(i));
      else
        held[k] = *from(i);
    }
#pragma unroll
    for (int k = 0, i = first; k < InFlight; ++k, i += crew.lanes)
      if (sizeof(T) < 4 && is_below(i, count)) *to(i) = held[k];
  }
}

// Starts to copy a run into `room`, and returns the tile.
template <typename T>
__device__ T *fetch_run(char *room, const T *start, int64_t step, int count, Crew crew) {
  T *tile = tile_like(room, start);
  const Run<T> run(start, step, count);
  fetch(
      run.packs, {run.first_pack(crew), crew.lanes},
      [&](int pack) { return reinterpret_cast<uint4 *>(tile + run.head) + pack; },
      [&](int pack) { return reinterpret_cast<const uint4 *>(start + run.head) + pack; });
  fetch(
      run.loose, crew, [&](int i) { return tile + run.loose_column(i); },
      [&](int i) { return start + run.loose_column(i) * step; });
  return tile;
}

// Waits until the tiles that `lanes` neighbouring threads have fetched are there for all of them.
__device__ inline void await_tiles(int lanes) {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  if (lanes <= kWarp)
    __syncwarp();
  else
    __syncthreads();
}

__device__ inline __half2 narrow_pair(Tag<__half>, float low, float high) {
  return __floats2half2_rn(low, high);
}
__device__ inline __nv_bfloat162 narrow_pair(Tag<__nv_bfloat16>, float low, float high) {
  return __floats2bfloat162_rn(low, high);
}

// Elements in registers. Held as words, 16-bit ones are not unpacked before they are needed.
template <typename T, int N>
struct Packed {
  static constexpr int kWords = ceil_div(static_cast<int>(N * sizeof(T)), 4);
  Pack<std::conditional_t<N * sizeof(T) == 2, uint16_t, uint32_t>, kWords> words;

  __device__ auto widened(int i) const {
    if constexpr (std::is_same_v<T, __nv_bfloat16>) {
      return __uint_as_float(i % 2 ? words.of[i / 2] & 0xffff0000u
                                   : uint32_t{words.of[i / 2]} << 16);
    } else {
      T elements[N];
      memcpy(elements, &words, sizeof elements);
      return Arithmetic<T>::widen(elements[i]);
    }
  }

  template <typename Real>
  static __device__ Packed narrowed(const Real (&values)[N]) {
    Packed packed;
    if constexpr (sizeof(T) == 2 && N == 1) {
      const T element = Arithmetic<T>::narrow(values[0]);
      memcpy(&packed, &element, sizeof packed);
    } else if constexpr (sizeof(T) == 2) {
#pragma unroll
      for (int i = 0; i < kWords; ++i) {
        const auto pair = narrow_pair(Tag<T>{}, values[2 * i], values[2 * i + 1]);
        memcpy(&packed.words.of[i], &pair, sizeof pair);
      }
    } else {
      memcpy(&packed, values, sizeof packed);
    }
    return packed;
  }
};

// Reads packs of N elements from a tile, at any alignment, and up to 16 bytes past them.
template <typename T, int N>
class PackReader {
public:
  __device__ explicit PackReader(const T *first)
      : shift(low_bits(first) % sizeof(Result)),
        aligned(reinterpret_cast<const Result *>(reinterpret_cast<const char *>(first) - shift)) {}

  // Reading takes two steps, so that many loads can be on their way at once.
  __device__ Packed<T, N> start(int pack) const { return aligned[pack]; }

  template <int K>
  __device__ void finish(const int *packs, Packed<T, N> *started) const {
    if (shift == 0) return;
#pragma unroll
    for (int k = 0; k < K; ++k)
      started[k] = realign(started[k], aligned[packs[k] + 1]);
  }

  __device__ Packed<T, N> read(int pack) const {
    Result result = start(pack);
    finish<1>(&pack, &result);
    return result;
  }

private:
  using Result = Packed<T, N>;
  static constexpr int kWords = Result::kWords;
  unsigned shift;
  const Result *aligned;

  // Moves by each bit of the shift in turn, since registers cannot be indexed.
  __device__ Result realign(Result low, Result high) const {
    uint32_t words[2 * kWords];
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      words[i] = low.words.of[i];
      words[kWords + i] = high.words.of[i];
    }
    if (sizeof low == 2) words[0] |= words[1] << 16;
#pragma unroll
    for (int by = kWords / 2; by >= static_cast<int>(ceil_div(sizeof(T), 4)); by /= 2)
#pragma unroll
      for (int i = 0; i < kWords + by; ++i)
        words[i] = shift & (4 * by) ? words[i + by] : words[i];
#pragma unroll
    for (int i = 0; i < kWords; ++i)
      low.words.of[i] =
          sizeof(T) < 4 ? __funnelshift_r(words[i], words[i + 1], 8 * shift) : words[i];
    return low;
  }
};

// A bit for each byte that is not zero, in K packs of a mask.
template <int K, int N>
__device__ unsigned mask_bits(const Packed<uint8_t, N> *packs) {
  unsigned bits = 0;
#pragma unroll
  for (int k = K - 1; k >= 0; --k)
#pragma unroll
    for (int i = packs->kWords - 1; i >= 0; --i) {
      constexpr int kBytes = sizeof(packs->words.of[0]);
      const uint32_t word = packs[k].words.of[i];
      const uint32_t tops = (((word & 0x7f7f7f7fu) + 0x7f7f7f7fu) | word) & 0x80808080u;
      // The product lines the bytes' top bits up at its own top.
      bits = __funnelshift_l(tops * (0x00204081u << (4 - kBytes)), bits, kBytes);
    }
  return bits;
}

} // namespace tsv::softmax
