// index_add of a few indices, in one launch and with no scratch.
#include "index/add.cuh"

#include <algorithm>

namespace tsv {
namespace {

constexpr int kThreads = 512;
// An entry is a place above a position, so that sorting entries keeps positions in order. No axis
// that fits in memory has a place too large for it.
constexpr int kPositionBits = 10;
static_assert(kFewIndices == 1 << kPositionBits);

// A bitonic sort by the whole block. Entries with no place come last.
__device__ void sort_entries(const Indices &indices, uint64_t *entries) {
  const int count = static_cast<int>(indices.count), padded = 1 << (32 - __clz(count - 1));
  const bool usable = indices.usable();
  for (int i = threadIdx.x; i < padded; i += kThreads) {
    const int64_t place = usable && i < count ? indices.checked_place(i) : kNowhere;
    entries[i] = static_cast<uint64_t>(place) << kPositionBits | i;
  }
  __syncthreads();
  for (int merged = 2; merged <= padded; merged *= 2) {
    for (int distance = merged / 2; distance > 0; distance /= 2) {
      for (int pair = threadIdx.x; pair < padded / 2; pair += kThreads) {
        const int low = 2 * pair - (pair & (distance - 1));
        const uint64_t a = entries[low], b = entries[low + distance];
        if ((a > b) != ((low & merged) == 0)) continue;
        entries[low] = b;
        entries[low + distance] = a;
      }
      __syncthreads();
    }
  }
}

// Every block sorts all the indices for itself. A thread then owns one column of one destination:
// any if slices are copied, else that of an entry which is its destination's first.
template <typename S>
__global__ void __launch_bounds__(kThreads)
    add_few_indices(const __grid_constant__ IndexAdd add, const Slabs slabs) {
  __shared__ uint64_t entries[kFewIndices];
  __shared__ uint32_t positions[kFewIndices];
  sort_entries(add.indices, entries);
  for (int i = threadIdx.x; i < add.indices.count; i += kThreads)
    positions[i] = entries[i] % kFewIndices;
  __syncthreads();
  const auto start = [&](int64_t destination) {
    const uint64_t entry = static_cast<uint64_t>(destination) << kPositionBits;
    return first_not_below(entries, static_cast<int>(add.indices.count), entry);
  };
  for (int64_t number = thread_number(); number < slabs.cells; number += thread_count()) {
    const Cell cell = slabs.at(number);
    const int64_t destination = add.copies ? cell.row : entries[cell.row] >> kPositionBits;
    if (destination >= add.indices.size) continue;
    const int begin = start(destination);
    if (!add.copies && begin != cell.row) continue;
    const Column at = add.columns.at(cell.column);
    const auto add_entries = [&](typename S::Sums &sums, int first, int length) {
      S::add_run(add, sums, add.source + at[kSource], length,
                 [&](int64_t k) -> uint32_t { return positions[first + k]; });
    };
    const typename S::Word old = S::load_old(add, at, destination);
    S::store(add, at, destination, S::sum_alone(old, begin, start(destination + 1), add_entries));
  }
}

} // namespace

tsv_status add_few(const Call &call, const IndexAdd &add) {
  const int64_t rows = add.copies ? add.indices.size : add.indices.count;
  const Slabs slabs(rows, add.columns.count, add.inner_columns);
  const int64_t blocks =
      std::min<int64_t>(ceil_div(slabs.cells, kThreads), 2 * call.device.multiprocessors);
  return with_added(add.dtype, [&](auto element) {
    using T = typename decltype(element)::type;
    return call.launch(add.word == kVectorBytes ? add_few_indices<Share<T, kPerVector<T>>>
                                                : add_few_indices<Share<T, 1>>,
                       {blocks, kThreads}, add, slabs);
  });
}

} // namespace tsv
