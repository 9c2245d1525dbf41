// index_select, and the gradient of index_add's source.
#include "common/element.cuh"
#include "common/regime.cuh"
#include "common/word.cuh"
#include "index/columns.cuh"
#include "index/indices.cuh"
#include "index/staging.cuh"
#include "kernels.cuh"

#include <cub/block/block_scan.cuh>

#include <algorithm>
#include <cstring>

namespace tsv {
namespace {

enum Operand { kX, kOut };

constexpr int kThreads = 256;
constexpr int kLineThreads = 512;
constexpr int kLineIndices = 8192; // the most that a block keeps in shared memory
constexpr int64_t kLeastSlabBytes = 128;
constexpr int kSweepThreads = 512;
constexpr int kSweepIndices = 16384; // the most that a block reorders
constexpr int kSweepBlocks = 2;      // for each multiprocessor
constexpr int kSweepIndexBytes = sizeof(uint32_t) + sizeof(uint16_t);

template <typename Word>
constexpr int kInFlight = sizeof(Word) == kVectorBytes ? 4 : 8;

// A transform gets each word of x. Where none was found it gets what stands in, and keeps that.
struct Unchanged {
  template <typename Word>
  __device__ Word operator()(Word word, bool) const {
    return word;
  }
};

template <typename T>
struct Scaled {
  typename Arithmetic<T>::Sum alpha;

  template <typename Word>
  __device__ Word operator()(Word word, bool found) const {
    using A = Arithmetic<T>;
    auto pack = same_bits<Pack<T, sizeof(Word) / sizeof(T)>>(word);
#pragma unroll
    for (T &element : pack.of)
      element = A::narrow(A::multiply(alpha, A::widen(element)));
    return found ? same_bits<Word>(pack) : word;
  }
};

struct Gather {
  Indices indices;
  const char *x;
  char *out;
  Offsets<3> slice_strides;
  Walk<3> columns;
  uint32_t bad_bits; // all ones, which are NaN in every float type, or else zeros

  // What stands in for a word of x where the index is bad or padding.
  template <typename Word>
  __device__ Word missing(bool bad) const {
    const uint32_t bits = bad ? bad_bits : 0;
    const uint4 vector = {bits, bits, bits, bits};
    Word word;
    memcpy(&word, &vector, sizeof word);
    return word;
  }
};

// Loads `length` indices that lie `step` apart.
template <typename Index, int Count>
__device__ void load_typed(const Indices &indices, int64_t first, int64_t step, int length,
                           int64_t (&values)[Count]) {
  const Index *next = static_cast<const Index *>(indices.values.data) + first * indices.stride;
#pragma unroll
  for (int k = 0; k < Count; ++k, next += step * indices.stride)
    values[k] = k < length ? __ldg(next) : 0;
}

template <int Count>
__device__ void load_indices(const Indices &indices, int64_t first, int64_t step, int length,
                             int64_t (&values)[Count]) {
  if (indices.values.wide)
    load_typed<int64_t>(indices, first, step, length, values);
  else
    load_typed<int32_t>(indices, first, step, length, values);
}

// Marks and reports the bad indices of one cell of gather_columns, which has written zeros for
// them.
template <typename Word>
__device__ __noinline__ void mark_bad_indices(const Gather &gather, const Slabs &slabs,
                                              int64_t number, bool usable) {
  const Indices &indices = gather.indices;
  const Cell cell = slabs.at(number);
  char *out = gather.out + gather.columns.at(cell.column)[kOut];
#pragma unroll 1
  for (int64_t i = cell.row; i < indices.count; i += slabs.rows.divisor) {
    const int64_t value = indices.value(i);
    if (usable && indices.marked_place(value) != kBadPlace) continue;
    *reinterpret_cast<Word *>(out + i * gather.slice_strides[kOut]) = gather.missing<Word>(true);
    if (usable && cell.column == 0 && !indices.is_padding(value))
      indices.faults.report(TSV_FAULT_INDEX, value, i, indices.size);
  }
}

// A thread owns one column of a few indices, which lie the slabs' number of rows apart.
template <typename Word, typename Transform>
__global__ void __launch_bounds__(kThreads)
    gather_columns(const __grid_constant__ Gather gather, const __grid_constant__ Slabs slabs,
                   Transform transform) {
  constexpr int kCount = kInFlight<Word>;
  const Indices &indices = gather.indices;
  const bool usable = indices.usable();
  const int64_t step = slabs.rows.divisor, size = usable ? indices.size : 0;
  const int64_t wrap = indices.negative == TSV_NEGATIVE_WRAP ? size : 0;
  for (int64_t number = thread_number(); number < slabs.cells; number += thread_count()) {
    const Cell cell = slabs.at(number);
    if (cell.column >= gather.columns.count) continue;
    const int length = static_cast<int>(slabs.rows.wide(indices.count - 1 - cell.row)) + 1;
    int64_t values[kCount];
    load_indices(indices, cell.row, step, length, values);

    const Offsets<3> at = gather.columns.at(cell.column);
    Word words[kCount] = {};
    unsigned found = 0;
#pragma unroll
    for (int k = 0; k < kCount; ++k) {
      const int64_t place = values[k] + (values[k] < 0 ? wrap : 0);
      if (!within(place, size)) continue;
      found |= 1u << k;
      words[k] = __ldg(
          reinterpret_cast<const Word *>(gather.x + at[kX] + place * gather.slice_strides[kX]));
    }
    char *out = gather.out + at[kOut] + cell.row * gather.slice_strides[kOut];
#pragma unroll
    for (int k = 0; k < kCount; ++k, out += step * gather.slice_strides[kOut])
      if (k < length) __stcs(reinterpret_cast<Word *>(out), transform(words[k], found >> k & 1));
    if (found + 1 == 1u << kCount) continue;

    // Telling bad indices from padding in the loop above would slow narrow rows by a tenth.
    int64_t again = cell.row;
    asm volatile("" : "+l"(again)); // or the compiler would keep the values in registers
    load_indices(indices, again, step, length, values);
    bool bad = !usable;
#pragma unroll
    for (int k = 0; k < kCount; ++k)
      bad |= !(found >> k & 1) && indices.is_bad(values[k]);
    if (bad) mark_bad_indices<Word>(gather, slabs, number, usable);
  }
}

// The marked place of index `i`, which is `value`. Reports it if it is bad.
__device__ int64_t checked_mark(const Indices &indices, int64_t i, int64_t value) {
  const int64_t marked = indices.marked_place(value);
  if (marked == kBadPlace && !indices.is_padding(value)) indices.report(i);
  return marked;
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
    places[i] = static_cast<uint16_t>(
        usable ? checked_mark(indices, first + i, indices.value(first + i)) : kBadPlace);

  for (int64_t column = blockIdx.x / spans; column < gather.columns.count;
       column += gridDim.x / spans) {
    const Offsets<3> at = gather.columns.at(column);
    const Word *line = stage_line(reinterpret_cast<const Word *>(gather.x + at[kX]), size, memory);
    Word *out = reinterpret_cast<Word *>(gather.out + at[kOut]) + first;
    await_line();
#pragma unroll 8
    for (int i = threadIdx.x; i < count; i += kLineThreads)
      __stcs(out + i, places[i] < size
                          ? transform(line[places[i]], true)
                          : gather.missing<Word>(places[i] == static_cast<uint16_t>(kBadPlace)));
    __syncthreads();
  }
}

int64_t line_shared_bytes(int64_t line_bytes, int64_t span) {
  return staged_bytes<char>(line_bytes) + span * sizeof(uint16_t);
}

// Staging pays when the lines are long and many, and the indices reach most of each.
bool suits_lines(const Call &call, const Gather &gather, int word) {
  const int64_t size = gather.indices.size, count = gather.indices.count;
  return gather.slice_strides[kX] == word && gather.slice_strides[kOut] == word &&
         size * word > kWarp * kVectorBytes &&
         line_shared_bytes(size * word, kLineIndices) + kReservedSharedBytes <=
             call.device.shared_bytes &&
         size < UINT16_MAX && count >= std::max<int64_t>(size / 4, kLineThreads) &&
         count <= INT32_MAX && gather.columns.count >= call.device.multiprocessors;
}

template <typename Word, typename Transform>
tsv_status launch_lines(const Call &call, const Gather &gather, Transform transform) {
  const int64_t count = gather.indices.count, spans = ceil_div(count, kLineIndices);
  const int64_t span = ceil_div(ceil_div(count, spans), kLineThreads) * kLineThreads;
  const int64_t shared_bytes = line_shared_bytes(gather.indices.size * sizeof(Word), span);
  const int64_t resident =
      std::min<int64_t>(call.device.shared_bytes / (shared_bytes + kReservedSharedBytes), 4);
  const int64_t teams =
      std::clamp<int64_t>(resident * call.device.multiprocessors / spans, 1, gather.columns.count);
  return call.launch(gather_lines<Word, Transform>,
                     {teams * spans, kLineThreads, static_cast<size_t>(shared_bytes)}, gather,
                     static_cast<int>(span), static_cast<int>(spans), transform);
}

// Reads the places of the `count` indices from `first` on, and lists their positions roughly by
// rising place: in any order within each of the block's ranges of 2^shift places. Each index is
// read only once, so the list is whole even if another stream changes one.
__device__ void order_roughly(const Indices &indices, int64_t first, int count, int shift,
                              uint32_t *places, uint16_t *positions) {
  using Scan = cub::BlockScan<unsigned, kSweepThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  __shared__ unsigned cursors[kSweepThreads];
  const bool usable = indices.usable();
  const auto cursor = [&](uint32_t place) { return &cursors[(place >> shift) % kSweepThreads]; };
  cursors[threadIdx.x] = 0;
  __syncthreads();
  int next = threadIdx.x;
  in_batches<8>(
      ceil_div(count - next, kSweepThreads),
      [&](int64_t k) { return indices.value(first + threadIdx.x + k * kSweepThreads); },
      [&](int64_t value) {
        const uint32_t place =
            static_cast<uint32_t>(usable ? checked_mark(indices, first + next, value) : kBadPlace);
        atomicAdd(cursor(place), 1);
        places[next] = place;
        next += kSweepThreads;
      });
  __syncthreads();
  Scan(storage).ExclusiveSum(cursors[threadIdx.x], cursors[threadIdx.x]);
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kSweepThreads)
    positions[atomicAdd(cursor(places[i]), 1)] = static_cast<uint16_t>(i);
  __syncthreads();
}

// For a table of short rows that is far larger than L2, and read many times over. A block owns
// `span` indices and takes them by rising place. All blocks thus sweep the table together, and it
// comes from memory once. A thread owns every few vectors of the block's rows.
template <typename Transform>
__global__ void __launch_bounds__(kSweepThreads, kSweepBlocks)
    gather_sweeping(const __grid_constant__ Gather gather, int span, int shift,
                    Transform transform) {
  extern __shared__ uint4 memory[];
  uint32_t *places = reinterpret_cast<uint32_t *>(memory);
  uint16_t *positions = reinterpret_cast<uint16_t *>(places + span);
  const int64_t first = static_cast<int64_t>(blockIdx.x) * span;
  const int count = static_cast<int>(min(int64_t{span}, gather.indices.count - first));
  order_roughly(gather.indices, first, count, shift, places, positions);

  struct Move {
    uint4 vector;
    unsigned position, column;
  };
  const Divider &columns = gather.columns.axes[0].extent;
  const unsigned width = static_cast<unsigned>(columns.divisor);
  char *out = gather.out + first * gather.slice_strides[kOut];
  in_batches<kInFlight<uint4>>(
      ceil_div(count * static_cast<int>(width) - static_cast<int>(threadIdx.x), kSweepThreads),
      [&](int64_t k) {
        const unsigned cell = threadIdx.x + static_cast<unsigned>(k) * kSweepThreads;
        const unsigned entry = columns.narrow(cell), column = cell - entry * width;
        const uint32_t position = positions[entry], place = places[position];
        const uint4 *row =
            reinterpret_cast<const uint4 *>(gather.x + place * gather.slice_strides[kX]);
        const bool bad = place == static_cast<uint32_t>(kBadPlace);
        return Move{is_place(place) ? __ldg(row + column) : gather.missing<uint4>(bad), position,
                    column};
      },
      [&](const Move &move) {
        uint4 *row = reinterpret_cast<uint4 *>(out + move.position * gather.slice_strides[kOut]);
        __stcs(row + move.column, transform(move.vector, is_place(places[move.position])));
      });
}

// The bytes of x that stay in L2 while the output streams through it.
int64_t cached_bytes(const Device &device) { return device.l2_bytes / 10; }

bool suits_sweeping(const Call &call, const Gather &gather) {
  const int64_t size = gather.indices.size, count = gather.indices.count;
  const int64_t blocks = kSweepBlocks * call.device.multiprocessors;
  const int64_t row_bytes = gather.columns.count * kVectorBytes;
  const Offsets<3> &step = gather.columns.axes[0].strides;
  return gather.columns.rank == 1 && step[kX] == kVectorBytes && step[kOut] == kVectorBytes &&
         row_bytes >= kLeastSlabBytes && gather.columns.count <= INT32_MAX / 2 / kSweepIndices &&
         size > cached_bytes(call.device) / kLeastSlabBytes && size < UINT32_MAX &&
         std::min(count, blocks * kSweepIndices) >= 2 * size && count >= blocks * kSweepThreads &&
         call.device.shared_bytes >
             kSweepBlocks * (kSweepIndices * kSweepIndexBytes + 4 * kReservedSharedBytes);
}

template <typename Transform>
tsv_status launch_sweeping(const Call &call, const Gather &gather, Transform transform) {
  const int64_t count = gather.indices.count, resident = kSweepBlocks * call.device.multiprocessors;
  const int64_t span = ceil_div(count, ceil_div(count, resident * kSweepIndices) * resident);
  const int shift = bits_for(ceil_div(gather.indices.size, kSweepThreads));
  return call.launch(
      gather_sweeping<Transform>,
      {ceil_div(count, span), kSweepThreads, static_cast<size_t>(span) * kSweepIndexBytes}, gather,
      static_cast<int>(span), shift, transform);
}

// Where slices of x are read more than once, a slab is narrowed until its part of x stays in L2.
int64_t slab_width(const Call &call, const Gather &gather, int64_t inner, int word) {
  const int64_t size = gather.indices.size, line = kLeastSlabBytes / word;
  if (size == 0 || gather.indices.count < 2 * size || size > call.device.l2_bytes / kLeastSlabBytes)
    return inner;
  // Otherwise two slabs, long apart, would each write a part of one sector.
  if ((reinterpret_cast<intptr_t>(gather.out) | gather.slice_strides[kOut]) % kSectorBytes != 0)
    return inner;
  const int64_t lines = std::max<int64_t>(cached_bytes(call.device) / size / kLeastSlabBytes, 1);
  // A ragged last slab would leave threads idle, so only many slabs may have one.
  int64_t width = lines * line;
  if (width >= inner) return inner;
  while (inner % width != 0 && inner < 8 * width && width > line)
    width -= line;
  return inner % width == 0 || inner >= 8 * width ? width : inner;
}

template <typename Word, typename Transform>
tsv_status launch_gather(const Call &call, const tsv_gather_plan &plan, const Slices<2> &slices,
                         Transform transform) {
  const Gather gather = {indices_of(call, plan.index),
                         address(plan.x),
                         address(plan.out),
                         slices.strides(0),
                         slices.columns(sizeof(Word)),
                         is_float(plan.dtype) ? UINT32_MAX : 0};
  if constexpr (sizeof(Word) < kVectorBytes)
    if (suits_lines(call, gather, sizeof(Word))) return launch_lines<Word>(call, gather, transform);
  if constexpr (sizeof(Word) == kVectorBytes)
    if (suits_sweeping(call, gather)) return launch_sweeping(call, gather, transform);
  const int64_t inner = slices.inner_columns(gather.columns, kOut);
  const Slabs slabs(ceil_div(plan.index.count, kInFlight<Word>), gather.columns.count,
                    slab_width(call, gather, inner, sizeof(Word)));
  note_regime("a gather in narrowed slabs", slabs.width.divisor < inner);
  note_regime("a gather along an inner axis", inner < gather.columns.count);
  return call.launch(gather_columns<Word, Transform>, {ceil_div(slabs.cells, kThreads), kThreads},
                     gather, slabs, transform);
}

} // namespace

tsv_status gather(const Call &call, const tsv_gather_plan &plan) {
  const Slices<2> slices = {plan.rank, plan.shape, plan.width, {&plan.x, &plan.out}};
  return with_aligned_word(slices.widest_word(), [&](auto word) {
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
