// Collects each bucket from the sorted tiles, and sorts it by destination.
#include "common/block_scan.cuh"
#include "index/buckets/buckets.cuh"
#include "index/staging.cuh"

#include <functional>

namespace tsv::bucketing {
namespace {

// Some consecutive entries.
struct alignas(8) Extent {
  unsigned begin, length;

  __device__ Extent operator+(Extent other) const {
    return {begin + other.begin, length + other.length};
  }
};

// Asks for some labels of the sorted tiles, which then arrive while they are listed.
__device__ void prefetch_stretch(const Buckets &buckets, unsigned slot, unsigned length) {
  constexpr unsigned kPrefetched = 16; // labels that one prefetch brings
#pragma unroll 1
  for (unsigned next = slot; next < slot + length; next = (next | (kPrefetched - 1)) + 1)
    prefetch(buckets.labels + next);
}

// Lists where the block's entries lie in the sorted tiles, if they fit. Returns where they belong
// in the grouping, which is the sum of where they lie in each tile.
__device__ Extent list_entries(const Buckets &buckets, int bucket, uint32_t *slots) {
  const int share = ceil_div(buckets.tiles, kThreads), first = threadIdx.x * share;
  Extent stretches[kStretches] = {}, own = {};
#pragma unroll
  for (int k = 0; k < kStretches; ++k) {
    if (k >= share || first + k >= buckets.tiles) continue;
    const uint16_t *begins = buckets.begins + (first + k) * buckets.begins_per_tile() + bucket;
    stretches[k] = {__ldg(begins), __ldg(begins + 1)};
  }
#pragma unroll
  for (int k = 0; k < kStretches; ++k) {
    stretches[k].length -= stretches[k].begin;
    own = own + stretches[k];
    prefetch_stretch(buckets, (first + k) * buckets.tile_length() + stretches[k].begin,
                     stretches[k].length);
  }
  const auto sums = sum_over_block(same_bits<uint64_t>(own)); // neither half can overflow
  const auto before = same_bits<Extent>(sums.before), all = same_bits<Extent>(sums.total);
  if (all.length > buckets.capacity) return all;
  slots += before.length;
#pragma unroll
  for (int k = 0; k < kStretches; ++k) {
    const unsigned begin = (first + k) * buckets.tile_length() + stretches[k].begin;
#pragma unroll 4
    for (unsigned i = 0; i < stretches[k].length; ++i)
      slots[i] = begin + i;
    slots += stretches[k].length;
  }
  return all;
}

// Sets the thread's entries, of which those below `left` exist, to their destinations. Starts to
// replace their slots by what the grouping is to hold.
__device__ void load_entries(const Buckets &buckets, int items, int left, uint32_t *slots,
                             unsigned (&entries)[kItems]) {
  const uint32_t *labels = reinterpret_cast<const uint32_t *>(buckets.labels);
  const uint32_t *words = reinterpret_cast<const uint32_t *>(buckets.moved);
  const auto each = [&](auto f) { each_item<kItems>(items, f); };
  const bool whole = __all_sync(kAllLanes, (items - 1) * kWarp < left);
  for (int item = items - 1; item >= 0 && item * kWarp >= left; --item)
    slots[item * kWarp] = 0; // so that no load needs a condition
  each([&](int item) { entries[item] = __ldg(labels + slots[item * kWarp]); });
  if (buckets.payload_kind == PayloadKind::kWords)
    each([&](int item) {
      __pipeline_memcpy_async(slots + item * kWarp, words + slots[item * kWarp], sizeof *slots);
    });
  else if (buckets.payload_kind == PayloadKind::kHalves)
    each([&](int item) { slots[item * kWarp] = entries[item]; });
  else if (buckets.payload_kind == PayloadKind::kPositions)
    each([&](int item) { slots[item * kWarp] += same_bits<Label>(entries[item]).to_origin; });
  __pipeline_commit();
  each([&](int item) { entries[item] >>= 16; });
  if (!whole)
    each([&](int item) {
      entries[item] = item * kWarp < left ? entries[item] : buckets.span.divisor;
    });
}

// Writes the keys of a segment's entries that are multiples of kRun: every `step`th from the
// `first`.
__device__ void mark_segment(const Grouping &grouping, unsigned begin, unsigned end,
                             unsigned destination, unsigned first, unsigned step) {
  for (unsigned mark = ceil_div(begin, kRun) + first; mark * kRun < end; mark += step)
    static_cast<uint32_t *>(grouping.keys.data)[mark * kRun] = destination;
}

// The last bucket also ends the last segment, after which come the indices that have no place.
__device__ void write_segments(const Buckets &buckets, int bucket, const Grouping &grouping,
                               Extent extent, const uint16_t *begins) {
  uint32_t *starts = static_cast<uint32_t *>(grouping.starts.data);
  const unsigned size = grouping.size, span = buckets.span.divisor, first = bucket * span;
  for (unsigned i = threadIdx.x; i < min(span, size - first); i += kThreads) {
    const unsigned begin = extent.begin + begins[i];
    starts[first + i] = begin;
    mark_segment(grouping, begin, extent.begin + begins[i + 1], first + i, 0, 1);
  }
  if (first + span < size) return;
  const unsigned end = extent.begin + extent.length;
  if (threadIdx.x == 0) starts[size] = end;
  if (threadIdx.x < -end % kPerVector<uint32_t>) grouping.positions.set(end + threadIdx.x, 0);
  mark_segment(grouping, end, grouping.count, size, threadIdx.x, kThreads);
}

// The block sorts one bucket, a warp ranks consecutive entries of it, and a thread holds a few.
__device__ void sort_bucket(const Buckets &buckets, int bucket, const Grouping &grouping) {
  extern __shared__ uint4 memory[];
  uint32_t *sorted = reinterpret_cast<uint32_t *>(memory);
  uint32_t *slots = sorted + buckets.bucket_bytes() / sizeof *sorted;
  const Extent extent = list_entries(buckets, bucket, slots);
  const int length = __reduce_max_sync(kAllLanes, extent.length); // tells the compiler it is shared
  if (length > buckets.capacity) {
    if (threadIdx.x == 0) buckets.findings->uneven = true;
    return;
  }
  __syncthreads();
  // The last warps have fewer entries, and must not spend longer on the missing ones.
  const int share = ceil_div(length, kGroup * kThreads) * kGroup, first = first_entry(share);
  const int items =
      min(share,
          ceil_div(__reduce_max_sync(kAllLanes, max(length - first, 0)), kGroup * kWarp) * kGroup);
  unsigned entries[kItems];
  load_entries(buckets, items, length - first, slots + first, entries);
  write_segments(buckets, bucket, grouping, extent,
                 sort_entries(buckets.span.divisor, items, entries));
  await_line();
  each_item<kItems>(items, [&](int item) { sorted[entries[item]] = slots[first + item * kWarp]; });
  __syncthreads();
  uint32_t *positions = static_cast<uint32_t *>(grouping.positions.data) + extent.begin;
#pragma unroll 8
  for (int i = threadIdx.x; i < length; i += kThreads)
    positions[i] = sorted[i];
}

__global__ void __launch_bounds__(kThreads, 1)
    sort_within_buckets(const __grid_constant__ Buckets buckets,
                        const __grid_constant__ Grouping grouping) {
  await_previous_kernel();
  for (int bucket = blockIdx.x; bucket < buckets.count && !buckets.abandoned(); bucket += gridDim.x)
    sort_bucket(buckets, bucket, grouping);
}

} // namespace

tsv_status sort_buckets(const Call &call, const Buckets &buckets, const Grouping &grouping) {
  const size_t shared_bytes = buckets.bucket_bytes() + buckets.capacity * kEntryBytes;
  return call.launch(sort_within_buckets, pass_shape(call, buckets.count, shared_bytes), buckets,
                     grouping);
}

} // namespace tsv::bucketing
