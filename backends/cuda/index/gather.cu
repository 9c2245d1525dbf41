// index_select, and the gradient of index_add's source.
#include "common/element.cuh"
#include "common/word.cuh"
#include "index/columns.cuh"
#include "index/indices.cuh"
#include "kernels.cuh"

#include <algorithm>
#include <cstring>

namespace tsv {
namespace {

enum Operand { kX, kOut };

constexpr int kThreads = 256;
constexpr int kLineThreads = 512;
constexpr int kLineIndices = 16384; // the most that a block keeps in shared memory
constexpr int64_t kLineBytes = 64 << 10;
constexpr int64_t kLeastSlabBytes = 128;

template <typename Word>
constexpr int kInFlight = sizeof(Word) == kVectorBytes ? 4 : 8;

struct Unchanged {
  template <typename Word>
  __device__ Word operator()(Word word) const {
    return word;
  }
};

template <typename T>
struct Scaled {
  typename Arithmetic<T>::Sum alpha;

  template <typename Word>
  __device__ Word operator()(Word word) const {
    using A = Arithmetic<T>;
    auto pack = same_bits<Pack<T, sizeof(Word) / sizeof(T)>>(word);
#pragma unroll
    for (T &element : pack.of)
      element = A::narrow(A::multiply(alpha, A::widen(element)));
    return same_bits<Word>(pack);
  }
};

struct Gather {
  Indices indices;
  const char *x;
  char *out;
  Offsets<2> slice_strides;
  Walk<2> columns;
};

// A thread owns one column of a few indices, which lie the slabs' number of rows apart.
template <typename Word, typename Transform>
__global__ void __launch_bounds__(kThreads)
    gather_columns(const __grid_constant__ Gather gather, const Slabs slabs, Transform transform) {
  constexpr int kCount = kInFlight<Word>;
  const Indices &indices = gather.indices;
  const bool usable = indices.usable();
  for (int64_t number = thread_number(); number < slabs.cells; number += thread_count()) {
    const Cell cell = slabs.at(number);
    if (cell.column >= gather.columns.count) continue;
    const auto position = [&](int k) { return cell.row + k * slabs.rows.divisor; };
    int64_t places[kCount];
#pragma unroll
    for (int k = 0; k < kCount; ++k)
      places[k] = usable ? indices.value(min(position(k), indices.count - 1)) : indices.size;
    const Offsets<2> at = gather.columns.at(cell.column);
    Word words[kCount] = {};
    unsigned found = 0;
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const int64_t place = indices.place(places[k]);
      if (place == kNowhere || position(k) >= indices.count) continue;
      found |= 1u << k;
      words[k] = __ldg(
          reinterpret_cast<const Word *>(gather.x + at[kX] + place * gather.slice_strides[kX]));
    }
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      char *out = gather.out + at[kOut] + position(k) * gather.slice_strides[kOut];
      if (position(k) < indices.count)
        __stcs(reinterpret_cast<Word *>(out), found >> k & 1 ? transform(words[k]) : Word{});
    }
    if (found + 1 == 1u << kCount || cell.column != 0 || !usable) continue;
#pragma unroll 1
    for (int k = 0; k < kCount && position(k) < indices.count; ++k)
      indices.checked_place(position(k));
  }
}

// For an indexed axis that is consecutive in x. A block owns `span` indices of every few columns:
// it keeps their places in shared memory, and stages there each column's whole line of x in turn.
template <typename Word, typename Transform>
__global__ void __launch_bounds__(kLineThreads)
    gather_lines(const __grid_constant__ Gather gather, int span, int spans, Transform transform) {
  extern __shared__ uint4 memory[];
  const Indices &indices = gather.indices;
  const int size = static_cast<int>(indices.size);
  uint16_t *places = reinterpret_cast<uint16_t *>(memory + staged_bytes<Word>(size) / kVectorBytes);
  const int64_t first = static_cast<int64_t>(blockIdx.x % spans) * span;
  const int count = static_cast<int>(min(int64_t{span}, indices.count - first));
  const bool usable = indices.usable();
  for (int i = threadIdx.x; i < count; i += kLineThreads)
    places[i] = static_cast<uint16_t>(usable ? indices.checked_place(first + i) : kNowhere);

  for (int64_t column = blockIdx.x / spans; column < gather.columns.count;
       column += gridDim.x / spans) {
    const Offsets<2> at = gather.columns.at(column);
    const Word *line = stage_line(reinterpret_cast<const Word *>(gather.x + at[kX]), size, memory);
    Word *out = reinterpret_cast<Word *>(gather.out + at[kOut]) + first;
    await_line();
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += kLineThreads)
      __stcs(out + i, places[i] < size ? transform(line[places[i]]) : Word{});
    __syncthreads();
  }
}

// Staging pays when the lines are long and many, and the indices reach most of each.
bool suits_lines(const Call &call, const Gather &gather, int word) {
  const int64_t size = gather.indices.size, count = gather.indices.count;
  return gather.slice_strides[kX] == word && gather.slice_strides[kOut] == word &&
         size * word > kWarp * kVectorBytes && size * word <= kLineBytes && size < UINT16_MAX &&
         count >= std::max<int64_t>(size / 4, kLineThreads) && count <= INT32_MAX &&
         gather.columns.count >= call.device.multiprocessors;
}

template <typename Word, typename Transform>
tsv_status launch_lines(const Call &call, const Gather &gather, Transform transform) {
  const int64_t count = gather.indices.count, spans = ceil_div(count, kLineIndices);
  const int64_t span = ceil_div(ceil_div(count, spans), kLineThreads) * kLineThreads;
  const int64_t shared_bytes = staged_bytes<Word>(gather.indices.size) + span * sizeof(uint16_t);
  const int64_t resident = std::min<int64_t>(call.device.shared_bytes / (shared_bytes + 1024), 4);
  const int64_t teams =
      std::clamp<int64_t>(resident * call.device.multiprocessors / spans, 1, gather.columns.count);
  return call.launch(gather_lines<Word, Transform>,
                     {teams * spans, kLineThreads, static_cast<size_t>(shared_bytes)}, gather,
                     static_cast<int>(span), static_cast<int>(spans), transform);
}

// Where slices of x are read more than once, a slab is narrowed until its part of x stays in L2.
int64_t slab_width(const Call &call, const Indices &indices, int64_t inner, int word) {
  if (indices.size == 0 || indices.count < 2 * indices.size) return inner;
  const int64_t fitting_bytes = call.device.l2_bytes * 40 / 100 / indices.size;
  if (fitting_bytes < kLeastSlabBytes / 2) return inner;
  const int64_t slab_bytes =
      std::max<int64_t>(fitting_bytes / kLeastSlabBytes * kLeastSlabBytes, kLeastSlabBytes);
  return std::min(inner, slab_bytes / word);
}

template <typename Word, typename Transform>
tsv_status launch_gather(const Call &call, const tsv_gather_plan &plan, const Slices<2> &slices,
                         Transform transform) {
  const Gather gather = {indices_of(call, plan.index), address(plan.x), address(plan.out),
                         slices.strides(0), slices.columns(sizeof(Word))};
  if constexpr (sizeof(Word) < kVectorBytes)
    if (suits_lines(call, gather, sizeof(Word))) return launch_lines<Word>(call, gather, transform);
  const int64_t inner = slices.inner_columns(gather.columns, kOut);
  const Slabs slabs(ceil_div(plan.index.count, kInFlight<Word>), gather.columns.count,
                    slab_width(call, gather.indices, inner, sizeof(Word)));
  return call.launch(gather_columns<Word, Transform>, {ceil_div(slabs.cells, kThreads), kThreads},
                     gather, slabs, transform);
}

// Calls f(Tag<Word>) with the unsigned integer of that many bytes.
template <typename F>
tsv_status with_unsigned(int bytes, F f) {
  switch (bytes) {
  case 1: return f(Tag<uint8_t>{});
  case 2: return f(Tag<uint16_t>{});
  case 4: return f(Tag<uint32_t>{});
  case 8: return f(Tag<uint64_t>{});
  default: return f(Tag<uint4>{});
  }
}

} // namespace

tsv_status gather(const Call &call, const tsv_gather_plan &plan) {
  const Slices<2> slices = {plan.rank, plan.shape, plan.width, {&plan.x, &plan.out}};
  return with_unsigned(slices.widest_word(), [&](auto word) {
    return launch_gather<typename decltype(word)::type>(call, plan, slices, Unchanged{});
  });
}

tsv_status scaled_gather(const Call &call, const tsv_gather_plan &plan) {
  return with_added(plan.dtype, [&](auto element) {
    using T = typename decltype(element)::type;
    const Slices<2> slices = {plan.rank, plan.shape, sizeof(T), {&plan.x, &plan.out}};
    Scaled<T> scaled;
    std::memcpy(&scaled.alpha, plan.alpha, sizeof scaled.alpha);
    return slices.widest_word() == kVectorBytes
               ? launch_gather<uint4>(call, plan, slices, scaled)
               : launch_gather<WordOf<sizeof(T)>>(call, plan, slices, scaled);
  });
}

} // namespace tsv
