// Groups many evenly spread indices in two passes through shared memory, where the radix sort takes
// three through device memory.
//
// A bucket is a range of destinations whose entries fit in one block. The first pass sorts each
// tile of the indices by bucket. The second collects a bucket's stretch of every tile, and sorts
// those by destination. Both are stable. Narrow rows of the source move along in the first, since
// to fetch each from its position would waste most of what device memory delivers.
//
// Whoever finds a bucket too full or an index bad, in a sample or in either pass, sets `uneven`.
// The others then stop, and the radix sort, which is queued in any case, does the work.
#include "common/regime.cuh"
#include "index/add.cuh"
#include "index/ranking.cuh"

#include <algorithm>

namespace tsv {
namespace {

using namespace ranking;

constexpr int kItems = 48;          // the most entries of a tile or a bucket that a thread holds
constexpr int kEntryBytes = 4;      // in shared memory
constexpr int kStretches = 8;       // the most of a bucket that a thread lists
constexpr int kShortestStretch = 4; // on average
constexpr int kWidestMovedRow = 24; // in bytes
constexpr int kSamples = 4 * kThreads;
// Below either, the radix sort is as fast.
constexpr int64_t kLeastCount = 1 << 20, kLeastSize = 1 << 12;

// What the grouping holds for each entry.
enum class Freight {
  kPositions,
  kRows,   // positions among the moved rows
  kWords,  // the source's own rows of four bytes
  kHalves, // or of two, which need no room but their labels
};

// An entry of a sorted tile.
struct alignas(4) Label {
  int16_t to_origin;    // from where it stands to where its index does, or else its half
  uint16_t destination; // in its bucket
};

struct Buckets {
  int count, tiles;
  Divider span;             // a bucket's destinations
  int capacity, tile_items; // of a bucket in entries, and of a thread in a tile
  int row_bytes;            // if the rows move, and else 0
  Freight freight;
  const char *source;
  char *moved;
  Label *labels;
  uint16_t *begins; // for each tile, of each bucket
  unsigned *uneven;

  constexpr int tile_length() const { return tile_items * kThreads; }
  constexpr int begins_per_tile() const { return count_vectors(count) * kPerVector<uint16_t>; }
  // The shared memory that holds a pass's counts, and then its sorted entries.
  constexpr int tile_bytes() const {
    return std::max(count_bytes(count), tile_length() * kEntryBytes);
  }
  constexpr int bucket_bytes() const {
    return std::max(count_bytes(span.divisor), capacity * kEntryBytes);
  }

  // More of some `length` indices than this in one bucket, and it is likely to overflow.
  __device__ int most_of(int length) const {
    return 4 * (capacity * length / tiles / tile_length()) + 24;
  }
  __device__ bool abandoned() const { return __syncthreads_or(__ldcg(uneven)); }
};

// One block counts some neighbouring indices, which spares most uneven ones the first pass.
__global__ void __launch_bounds__(kThreads)
    sample_buckets(const __grid_constant__ Indices indices, const Buckets buckets) {
  extern __shared__ uint4 memory[];
  int *counts = reinterpret_cast<int *>(memory), most = 0;
  for (int bucket = threadIdx.x; bucket < buckets.count; bucket += kThreads)
    counts[bucket] = 0;
  __syncthreads();
  in_batches<kSamples / kThreads>(
      kSamples / kThreads, [&](int64_t k) { return indices.value(k * kThreads + threadIdx.x); },
      [&](int64_t value) {
        const int64_t place = indices.place(value);
        if (place != kNowhere) most = max(most, atomicAdd(&counts[buckets.span.narrow(place)], 1));
      });
  const bool uneven = __syncthreads_or(most > buckets.most_of(kSamples));
  if (threadIdx.x == 0) *buckets.uneven = uneven;
}

// Writes the first `count` rows of a sorted tile, in the widest words that are aligned.
template <typename Word = uint4>
__device__ void move_rows(const Label *labels, int count, int row_bytes, const char *rows,
                          char *to) {
  if constexpr (sizeof(Word) > 1)
    if ((row_bytes | past_vector(rows)) % sizeof(Word) != 0)
      return move_rows<WordOf<sizeof(Word) / 2>>(labels, count, row_bytes, rows, to);
  const unsigned words = row_bytes / sizeof(Word), reciprocal = UINT32_MAX / 2 / words + 1;
#pragma unroll 4
  for (int i = threadIdx.x; i < count * static_cast<int>(words); i += kThreads) {
    const int origin = i + labels[__umulhi(2 * i, reciprocal)].to_origin * static_cast<int>(words);
    reinterpret_cast<Word *>(to)[i] = reinterpret_cast<const Word *>(rows)[origin];
  }
}

// Turns places into buckets, and keeps the destinations in those, two in a register.
__device__ void split_places(const Buckets &buckets, int64_t size, int items,
                             unsigned (&entries)[kItems], unsigned (&destinations)[kItems / 2]) {
  each_item<kItems>(items, [&](int item) {
    const unsigned place = entries[item], bucket = buckets.span.narrow(place);
    const unsigned destination = place - bucket * static_cast<unsigned>(buckets.span.divisor);
    unsigned &pair = destinations[item / 2];
    pair = item % 2 ? pair | destination << 16 : destination;
    asm volatile("" : "+r"(pair));
    entries[item] = place < static_cast<unsigned>(size) ? bucket : buckets.count;
  });
}

// Puts each of the thread's labels in its place, with low(item) for its first field.
template <typename Low>
__device__ void stage_labels(Label *labels, int items, const unsigned (&places)[kItems],
                             const unsigned (&destinations)[kItems / 2], Low low) {
  each_item<kItems>(items, [&](int item) {
    reinterpret_cast<uint32_t *>(labels)[places[item]] =
        __byte_perm(low(item), destinations[item / 2], item % 2 ? 0x7610 : 0x5410);
  });
}

// A block sorts one tile, a warp ranks consecutive entries of it, and a thread holds a few.
__global__ void __launch_bounds__(kThreads, 1)
    sort_tile_by_bucket(const __grid_constant__ Indices indices, const Buckets buckets) {
  extern __shared__ uint4 memory[];
  if (buckets.abandoned()) return;
  const int items = buckets.tile_items, first = first_entry(items);
  const int64_t tile = int64_t{blockIdx.x} * buckets.tile_length();
  const int length = static_cast<int>(min(indices.count - tile, int64_t{buckets.tile_length()}));
  unsigned entries[kItems], destinations[kItems / 2];
  bool uneven =
      load_places(indices, tile + first, items, min(length - first, items * kWarp), entries);
  const char *rows =
      stage_line(buckets.source + tile * buckets.row_bytes, length * buckets.row_bytes,
                 memory + buckets.tile_bytes() / kVectorBytes);
  split_places(buckets, indices.size, items, entries, destinations);

  const uint16_t *begins = sort_entries(buckets.count, items, entries);
  const int most = buckets.most_of(buckets.tile_length());
  for (int bucket = threadIdx.x; bucket < buckets.count; bucket += kThreads)
    uneven |= begins[bucket + 1] - begins[bucket] > most;
  copy_vectors(buckets.begins + int64_t{blockIdx.x} * buckets.begins_per_tile(), memory,
               count_vectors(buckets.count));
  __pipeline_wait_prior(0);
  if (uneven) *buckets.uneven = true;
  if (__syncthreads_or(uneven)) return;

  Label *labels = reinterpret_cast<Label *>(memory);
  const uint16_t *halves = reinterpret_cast<const uint16_t *>(rows) + first;
  if (buckets.freight == Freight::kHalves)
    stage_labels(labels, items, entries, destinations,
                 [&](int item) { return halves[item * kWarp]; });
  else
    stage_labels(labels, items, entries, destinations,
                 [&](int item) { return first + item * kWarp - entries[item]; });
  __syncthreads();
  copy_vectors(buckets.labels + tile, memory, ceil_div(length, kPerVector<Label>));
  if (buckets.moved)
    move_rows(labels, length, buckets.row_bytes, rows, buckets.moved + tile * buckets.row_bytes);
}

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
__device__ Extent list_entries(const Buckets &buckets, uint32_t *slots) {
  using Scan = cub::BlockScan<Extent, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const int share = ceil_div(buckets.tiles, kThreads), first = threadIdx.x * share;
  Extent stretches[kStretches] = {}, own = {}, before, all;
#pragma unroll
  for (int k = 0; k < kStretches; ++k) {
    if (k >= share || first + k >= buckets.tiles) continue;
    const uint16_t *begins = buckets.begins + (first + k) * buckets.begins_per_tile() + blockIdx.x;
    stretches[k] = {__ldg(begins), __ldg(begins + 1)};
  }
#pragma unroll
  for (int k = 0; k < kStretches; ++k) {
    stretches[k].length -= stretches[k].begin;
    own = own + stretches[k];
    prefetch_stretch(buckets, (first + k) * buckets.tile_length() + stretches[k].begin,
                     stretches[k].length);
  }
  Scan(storage).ExclusiveScan(own, before, Extent{}, std::plus<>(), all);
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
  if (buckets.freight == Freight::kWords)
    each([&](int item) {
      __pipeline_memcpy_async(slots + item * kWarp, words + slots[item * kWarp], sizeof *slots);
    });
  else if (buckets.freight == Freight::kHalves)
    each([&](int item) { slots[item * kWarp] = entries[item]; });
  else if (buckets.freight == Freight::kPositions)
    each([&](int item) { slots[item * kWarp] += same_bits<Label>(entries[item]).to_origin; });
  __pipeline_commit();
  each([&](int item) { entries[item] >>= 16; });
  if (!whole)
    each([&](int item) {
      entries[item] = item * kWarp < left ? entries[item] : buckets.span.divisor;
    });
}

// Writes the marks of a segment, every `step`th from the `first`.
__device__ void mark_segment(const Grouping &grouping, unsigned begin, unsigned end,
                             unsigned destination, unsigned first, unsigned step) {
  for (unsigned mark = ceil_div(begin, kRun) + first; mark * kRun < end; mark += step) {
    static_cast<uint2 *>(grouping.marks.data)[mark] = {begin, end};
    static_cast<uint32_t *>(grouping.keys.data)[mark * kRun] = destination;
  }
}

// The last bucket also ends the last segment, after which come the indices that have no place.
__device__ void write_segments(const Buckets &buckets, const Grouping &grouping, Extent extent,
                               const uint16_t *begins) {
  uint32_t *starts = static_cast<uint32_t *>(grouping.starts.data);
  const unsigned size = grouping.size, span = buckets.span.divisor, first = blockIdx.x * span;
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

// A block sorts one bucket, a warp ranks consecutive entries of it, and a thread holds a few.
__global__ void __launch_bounds__(kThreads, 1)
    sort_bucket(const Buckets buckets, const Grouping grouping) {
  extern __shared__ uint4 memory[];
  if (buckets.abandoned()) return;
  uint32_t *sorted = reinterpret_cast<uint32_t *>(memory);
  uint32_t *slots = sorted + buckets.bucket_bytes() / sizeof *sorted;
  const Extent extent = list_entries(buckets, slots);
  const int length = __reduce_max_sync(kAllLanes, extent.length); // tells the compiler it is shared
  if (length > buckets.capacity) {
    if (threadIdx.x == 0) *buckets.uneven = true;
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
  write_segments(buckets, grouping, extent, sort_entries(buckets.span.divisor, items, entries));
  await_line();
  each_item<kItems>(items, [&](int item) { sorted[entries[item]] = slots[first + item * kWarp]; });
  __syncthreads();
  uint32_t *positions = static_cast<uint32_t *>(grouping.positions.data) + extent.begin;
#pragma unroll 8
  for (int i = threadIdx.x; i < length; i += kThreads)
    positions[i] = sorted[i];
}

void choose_freight(const IndexAdd &add, Buckets &buckets) {
  const bool dense =
      add.columns.count * add.word == add.part_bytes && add.slice_strides[kSource] == add.row_bytes;
  buckets.row_bytes = dense && add.row_bytes <= kWidestMovedRow ? add.row_bytes : 0;
  buckets.freight = buckets.row_bytes == 0                ? Freight::kPositions
                    : add.carried                         ? Freight::kWords
                    : add.row_bytes == 2 && add.word == 2 ? Freight::kHalves
                                                          : Freight::kRows;
}

// A block has a multiprocessor to itself, so a pass had best be a whole number of rounds.
int64_t in_rounds(const Device &device, int64_t blocks) {
  return ceil_div(blocks, device.multiprocessors) * device.multiprocessors;
}

// The most entries that a thread can hold, if the block has `room` and each takes `bytes` of it.
int fitting_items(int64_t room, int bytes) {
  return std::min<int64_t>(room / (std::max(bytes, 1) * kThreads), kItems) / kGroup * kGroup;
}

// Both return false if there are too many indices, or too many to a destination.
bool cut_buckets(const Device &device, const Indices &indices, Buckets &buckets) {
  const int room = device.shared_bytes - kReservedSharedBytes;
  buckets.capacity = fitting_items(room, 2 * kEntryBytes) * kThreads;
  const int most_span =
      (room - buckets.capacity * kEntryBytes) / count_bytes(0) * kPerVector<uint16_t> - 1;
  const int64_t wanted = std::max(ceil_div(indices.count, buckets.capacity * 7 / 8),
                                  ceil_div(indices.size, most_span));
  buckets.span = Divider(ceil_div(indices.size, in_rounds(device, wanted)));
  buckets.count = ceil_div(indices.size, buckets.span.divisor);
  return indices.count * buckets.span.divisor / indices.size <= buckets.capacity * 15 / 16;
}

bool cut_tiles(const Device &device, int64_t count, Buckets &buckets) {
  const int room = device.shared_bytes - kReservedSharedBytes;
  if (buckets.count > room / count_bytes(0) * kPerVector<uint16_t> - 1) return false;
  const int most_items =
      std::min(fitting_items(room, buckets.row_bytes + kEntryBytes),
               fitting_items(room - count_bytes(buckets.count), buckets.row_bytes));
  if (most_items == 0) return false;
  const int64_t tiles = in_rounds(device, ceil_div(count, most_items * kThreads));
  buckets.tile_items = ceil_div(count, tiles * kGroup * kThreads) * kGroup;
  buckets.tiles = ceil_div(count, buckets.tile_length());
  return buckets.tiles <= kStretches * kThreads &&
         buckets.tile_length() >= kShortestStretch * buckets.count;
}

bool lay_out(const Device &device, const IndexAdd &add, Buckets &buckets) {
  const Indices &indices = add.indices;
  if (indices.count < kLeastCount || indices.count > INT32_MAX || indices.size < kLeastSize ||
      indices.size > indices.count || indices.stride != 1)
    return false;
  choose_freight(add, buckets);
  return add.carried == (buckets.freight == Freight::kWords) &&
         cut_buckets(device, indices, buckets) && cut_tiles(device, indices.count, buckets);
}

void note_outcome(const Call &call, const Buckets &buckets) {
  note_regime_if("buckets that overflow", call.stream, buckets.uneven, true);
  if (buckets.freight == Freight::kPositions)
    note_regime_if("positions sorted in buckets", call.stream, buckets.uneven, false);
  if (buckets.freight == Freight::kRows)
    note_regime_if("rows moved into buckets", call.stream, buckets.uneven, false);
  if (buckets.freight == Freight::kWords)
    note_regime_if("words carried through buckets", call.stream, buckets.uneven, false);
  if (buckets.freight == Freight::kHalves)
    note_regime_if("halves carried through buckets", call.stream, buckets.uneven, false);
}

} // namespace

tsv_status group_by_buckets(const Call &call, IndexAdd &add, const Grouping &grouping) {
  Buckets buckets = {};
  if (!lay_out(call.device, add, buckets)) return TSV_OK;
  buckets.source = add.source;
  buckets.labels = static_cast<Label *>(grouping.snapshot.data); // which only the radix sort needs
  const int64_t begins = int64_t{buckets.tiles} * buckets.begins_per_tile();
  TSV_TRY(call.scratch(begins + kPerVector<uint16_t>, &buckets.begins));
  add.uneven = buckets.uneven = reinterpret_cast<unsigned *>(buckets.begins + begins);
  add.halves = buckets.freight == Freight::kHalves;
  if (buckets.row_bytes > 0 && !add.halves) {
    TSV_TRY(call.scratch(grouping.count * buckets.row_bytes, &buckets.moved));
    add.moved_by = buckets.moved - add.source;
  }

  TSV_TRY(call.launch(sample_buckets, {1, kThreads, buckets.count * sizeof(int)}, add.indices,
                      buckets));
  const size_t tile_bytes =
      buckets.tile_bytes() + staged_bytes<char>(buckets.tile_length() * buckets.row_bytes);
  TSV_TRY(call.launch(sort_tile_by_bucket, {buckets.tiles, kThreads, tile_bytes}, add.indices,
                      buckets));
  const size_t bucket_bytes = buckets.bucket_bytes() + buckets.capacity * kEntryBytes;
  TSV_TRY(call.launch(sort_bucket, {buckets.count, kThreads, bucket_bytes}, buckets, grouping));
  note_outcome(call, buckets);
  return TSV_OK;
}

} // namespace tsv
