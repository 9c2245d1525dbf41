// index_select, and the gradient of index_add's source.
#include "index/gather.cuh"

#include "common/regime.cuh"
#include "index/gather_sweeping.cuh"
#include "index/staging.cuh"
#include "kernels.cuh"

#include <algorithm>
#include <cstring>

namespace tsv {
namespace {

using namespace gathering;

constexpr int kThreads = 256;
constexpr int kLineThreads = 512;
constexpr int kLineIndices = 8192; // the most that a block keeps in shared memory

template <typename Word>
constexpr int kInFlight = sizeof(Word) == kVectorBytes ? 4 : 8;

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

// A thread copies one column, of up to 16 bytes, for 4 or 8 indices, whose loads are in flight
// together. Those indices lie `slabs.rows` apart.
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

    const Offsets<2> at = gather.columns.at(cell.column);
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
    hide_value(again); // or the compiler would keep the values in registers
    load_indices(indices, again, step, length, values);
    bool bad = !usable;
#pragma unroll
    for (int k = 0; k < kCount; ++k)
      bad |= !(found >> k & 1) && indices.is_bad(values[k]);
    if (bad) mark_bad_indices<Word>(gather, slabs, number, usable);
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
    places[i] = static_cast<uint16_t>(
        usable ? checked_mark(indices, first + i, indices.value(first + i)) : kBadPlace);

  for (int64_t column = blockIdx.x / spans; column < gather.columns.count;
       column += gridDim.x / spans) {
    const Offsets<2> at = gather.columns.at(column);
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
  const int64_t blocks_per_span =
      std::clamp<int64_t>(resident * call.device.multiprocessors / spans, 1, gather.columns.count);
  return call.launch(gather_lines<Word, Transform>,
                     {blocks_per_span * spans, kLineThreads, static_cast<size_t>(shared_bytes)},
                     gather, static_cast<int>(span), static_cast<int>(spans), transform);
}

// Where slices of x are read more than once, a slab is narrowed until its part of x stays in L2.
int64_t slab_width(const Call &call, const Gather &gather, int64_t inner, int word) {
  const int64_t size = gather.indices.size, line = kLeastSlabBytes / word;
  if (size == 0 || gather.indices.count < 2 * size || size > call.device.l2_bytes / kLeastSlabBytes)
    return inner;
  if (size * inner * word <= call.device.l2_bytes / 4) return inner;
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
  constexpr bool kUnchanged = std::is_same_v<Transform, Unchanged>;
  const Gather gather = {indices_of(call, plan.index),
                         address(plan.x),
                         address(plan.out),
                         slices.strides(0),
                         slices.columns(sizeof(Word)),
                         is_float(plan.dtype) ? UINT32_MAX : 0,
                         sizeof(Word)};
  if constexpr (sizeof(Word) < kVectorBytes)
    if (suits_lines(call, gather, sizeof(Word))) return launch_lines<Word>(call, gather, transform);
  const int64_t inner = slices.inner_columns(gather.columns, kOut);
  const int64_t width = slab_width(call, gather, inner, sizeof(Word));
  const bool in_wide_slabs = width < inner && has_wide_slabs(call, gather);
  if (kUnchanged && !in_wide_slabs && suits_grouped(call, gather))
    return gather_grouped(call, plan.index, gather);
  if constexpr (sizeof(Word) == kVectorBytes)
    if (suits_sweeping(call, gather)) return launch_sweeping(call, gather, transform);
  if (kUnchanged && gather.has_packed_rows() && width == inner) return gather_rows(call, gather);
  const Slabs slabs(ceil_div(plan.index.count, kInFlight<Word>), gather.columns.count, width);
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
