// A stable radix sort of the indices by place, in one cooperative launch.
//
// Unlike a library's sort it checks the indices as it reads them, drops those with no place (which
// would cost a bit of key), and stops at once if they are already in order.
#include "index/grouping.cuh"
#include "index/lanes.cuh"

#include <cooperative_groups.h>
#include <cub/block/block_scan.cuh>

#include <algorithm>

namespace tsv {
namespace {

constexpr int kDigitBits = 9;
constexpr int kBins = 1 << kDigitBits;
constexpr int kThreads = kBins; // so that a thread can own a bin
constexpr int kWarps = kThreads / kWarp;
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kTeam = 32; // blocks whose counts are added up first

template <typename Word>
constexpr int kItems = 32 / sizeof(Word);
template <typename Word>
constexpr int kTile = kThreads *kItems<Word>;
template <typename Word>
constexpr Word kNoKey = static_cast<Word>(kNowhere);

template <typename Word>
struct Entries {
  Word *keys;
  Word *positions;
};

template <typename Word>
struct Sort {
  Indices indices;
  Cargo cargo;
  Word *snapshot;
  Entries<Word> sorted, spare;
  Word *block_counts, *team_counts; // a row of kBins each
  Word *block_disorder;
  Word share; // entries for each block: whole tiles
  int passes, digit_bits;
};

template <typename Word>
using Scan = cub::BlockScan<Word, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

template <typename Word>
struct Shared {
  Word keys[kTile<Word>], positions[kTile<Word>];
  uint16_t warp_counts[kWarps][kBins];
  Word shifts[kBins]; // from a bin's place in the tile to its place in the output
  typename Scan<Word>::TempStorage scan;
  unsigned counts[kBins];
};

struct Digit {
  int shift, bits;

  template <typename Word>
  __device__ unsigned of(Word key) const {
    return static_cast<unsigned>(key >> shift) & ((1u << bits) - 1);
  }
};

template <typename Word>
struct Prefix {
  Word before, total;
};

// The caller separates two calls by a barrier.
template <typename Word>
__device__ Prefix<Word> scan_block(Word value, Shared<Word> &shared) {
  Prefix<Word> prefix;
  Scan<Word>(shared.scan).ExclusiveSum(value, prefix.before, prefix.total);
  return prefix;
}

// Adds up this thread's bin over `rows` rows of counts, and over those before `row`.
template <typename Word>
__device__ Prefix<Word> scan_rows(const Word *counts, unsigned rows, unsigned row) {
  Prefix<Word> prefix = {0, 0};
#pragma unroll 16
  for (unsigned r = 0; r < rows; ++r) {
    const Word count = counts[r * kBins + threadIdx.x];
    prefix.total += count;
    if (r < row) prefix.before += count;
  }
  return prefix;
}

// Where this block's first entry of this thread's bin goes, and how many entries there are in all.
template <typename Word>
__device__ Prefix<Word> scan_grid(const Sort<Word> &sort, Shared<Word> &shared) {
  const unsigned team = blockIdx.x / kTeam, member = blockIdx.x % kTeam;
  Prefix<Word> bin = scan_rows(sort.block_counts + team * kTeam * kBins,
                               min(gridDim.x - team * kTeam, unsigned{kTeam}), member);
  if (gridDim.x > kTeam) {
    if (member == 0) sort.team_counts[team * kBins + threadIdx.x] = bin.total;
    cooperative_groups::this_grid().sync();
    const Prefix<Word> teams = scan_rows(sort.team_counts, ceil_div(gridDim.x, kTeam), team);
    bin = {teams.before + bin.before, teams.total};
  }
  const Prefix<Word> bins = scan_block(bin.total, shared);
  return {bins.before + bin.before, bins.total};
}

// Writes the snapshot of the indices [begin, end) and counts their digits.
template <typename Index, typename Word>
__device__ void count_indices(const Sort<Word> &sort, Word begin, Word end, Digit digit,
                              Shared<Word> &shared) {
  const Indices &indices = sort.indices;
  const Index *values = static_cast<const Index *>(indices.values.data);
  for (Word first = begin + threadIdx.x; first < end; first += kTile<Word>) {
    Index loaded[kItems<Word>];
#pragma unroll
    for (int item = 0; item < kItems<Word>; ++item)
      loaded[item] = __ldcs(values + min(first + item * kThreads, end - 1) * indices.stride);
#pragma unroll
    for (int item = 0; item < kItems<Word>; ++item) {
      const Word i = first + item * kThreads;
      if (i >= end) break;
      const Word key = static_cast<Word>(indices.place(loaded[item]));
      sort.snapshot[i] = key;
      if (key == kNoKey<Word>)
        indices.report_unless_padding(i);
      else
        atomicAdd(&shared.counts[digit.of(key)], 1);
    }
  }
}

// Whether the block's part of the snapshot, and the index before it, are in order.
template <typename Word>
__device__ bool in_order(const Sort<Word> &sort, Word begin, Word end) {
  const Indices &indices = sort.indices;
  bool ordered = threadIdx.x != 0 || begin == 0 ||
                 static_cast<Word>(indices.place(indices.value(begin - 1))) <= sort.snapshot[begin];
  for (Word first = begin + threadIdx.x;; first += kTile<Word>) {
#pragma unroll
    for (int item = 0; item < kItems<Word>; ++item) {
      const Word i = first + item * kThreads;
      ordered &= sort.snapshot[min(i, end - 1)] <= sort.snapshot[min(i + 1, end - 1)];
    }
    if (!__syncthreads_and(ordered)) return false;
    if (first - threadIdx.x + kTile<Word> >= end) return true;
  }
}

template <typename Word>
__device__ void count_keys(const Word *keys, Word begin, Word end, Digit digit,
                           Shared<Word> &shared) {
#pragma unroll 16
  for (Word i = begin + threadIdx.x; i < end; i += kThreads)
    atomicAdd(&shared.counts[digit.of(keys[i])], 1);
}

// How many of the warp's earlier entries have this digit. `counts` is the warp's own.
__device__ unsigned rank_in_warp(bool present, unsigned digit, int bits, uint16_t *counts) {
  const unsigned peers =
      lanes_with_same<kDigitBits>(digit, bits) & __ballot_sync(kAllLanes, present);
  const unsigned lower_peers = lower_lanes(peers);
  const unsigned earlier = counts[digit];
  __syncwarp();
  if (present && lower_peers == 0) counts[digit] = static_cast<uint16_t>(earlier + __popc(peers));
  __syncwarp();
  return earlier + lower_peers;
}

// Turns each warp's count of this thread's bin into the place in the tile of its first such entry,
// and moves `cursor` past the tile's. Returns how many entries the tile has.
template <typename Word>
__device__ unsigned place_bins(Word &cursor, Shared<Word> &shared) {
  unsigned count = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp)
    count += shared.warp_counts[warp][threadIdx.x];
  const Prefix<Word> bins = scan_block<Word>(count, shared);
  shared.shifts[threadIdx.x] = cursor - bins.before;
  cursor += count;
  uint16_t next = static_cast<uint16_t>(bins.before);
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) {
    const uint16_t in_warp = shared.warp_counts[warp][threadIdx.x];
    shared.warp_counts[warp][threadIdx.x] = next;
    next += in_warp;
  }
  return static_cast<unsigned>(bins.total);
}

// What the entry of index `i` sets out with.
template <typename Word>
__device__ Word first_load(const Sort<Word> &sort, Word i) {
  return sort.cargo.words ? __ldg(sort.cargo.words + i * sort.cargo.stride) : i;
}

template <typename Word>
__device__ void keep_order(const Sort<Word> &sort, Word begin, Word end) {
  for (Word first = begin + threadIdx.x; first < end; first += kTile<Word>) {
    Word keys[kItems<Word>];
#pragma unroll
    for (int item = 0; item < kItems<Word>; ++item)
      keys[item] = sort.snapshot[min(first + item * kThreads, end - 1)];
#pragma unroll
    for (int item = 0; item < kItems<Word>; ++item) {
      const Word i = first + item * kThreads;
      if (i >= end) break;
      sort.sorted.keys[i] = keys[item];
      sort.sorted.positions[i] = first_load(sort, i);
    }
  }
}

// Sorts the tile at `begin` in shared memory, so that each bin's entries leave together.
template <typename Word>
__device__ void scatter_tile(const Sort<Word> &sort, Entries<Word> from, Entries<Word> to,
                             Word begin, Word end, Digit digit, Word &cursor,
                             Shared<Word> &shared) {
  const unsigned lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  uint16_t *counts = shared.warp_counts[warp];
  Word keys[kItems<Word>], positions[kItems<Word>];
  unsigned ranks[kItems<Word>];
#pragma unroll
  for (int item = 0; item < kItems<Word>; ++item) {
    const Word i = begin + (warp * kItems<Word> + item) * kWarp + lane;
    keys[item] = i < end ? from.keys[i] : kNoKey<Word>;
    positions[item] = i >= end ? 0 : from.positions ? from.positions[i] : first_load(sort, i);
  }
#pragma unroll
  for (int word = 0; word < kBins / 2; word += kWarp)
    reinterpret_cast<uint32_t *>(counts)[word + lane] = 0;
  __syncwarp();
#pragma unroll
  for (int item = 0; item < kItems<Word>; ++item)
    ranks[item] =
        rank_in_warp(keys[item] != kNoKey<Word>, digit.of(keys[item]), digit.bits, counts);
  __syncthreads();
  const unsigned entries = place_bins(cursor, shared);
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kItems<Word>; ++item) {
    if (keys[item] == kNoKey<Word>) continue;
    const unsigned place = counts[digit.of(keys[item])] + ranks[item];
    shared.keys[place] = keys[item];
    shared.positions[place] = positions[item];
  }
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kItems<Word>; ++item) {
    const unsigned place = item * kThreads + threadIdx.x;
    if (place >= entries) break;
    const Word key = shared.keys[place];
    const Word i = shared.shifts[digit.of(key)] + place;
    to.keys[i] = key;
    to.positions[i] = shared.positions[place];
  }
}

// A block owns a share of the entries, and takes it a tile at a time. A warp ranks consecutive
// entries of the tile; a thread holds a few of them, and keeps the block's cursor into one bin.
template <typename Word>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    sort_by_place(const __grid_constant__ Sort<Word> sort) {
  extern __shared__ uint4 memory[];
  Shared<Word> &shared = *reinterpret_cast<Shared<Word> *>(memory);
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const Word begin = blockIdx.x * sort.share;
  Word entries = static_cast<Word>(sort.indices.count);
  Entries<Word> from = {sort.snapshot, nullptr};

  for (int pass = 0; pass < sort.passes; ++pass) {
    const Digit digit = {pass * sort.digit_bits, sort.digit_bits};
    const Word end = min(begin + sort.share, entries);
    shared.counts[threadIdx.x] = 0;
    if (pass > 0) grid.sync();
    __syncthreads();
    if (pass > 0)
      count_keys(from.keys, begin, end, digit, shared);
    else if (sort.indices.values.wide)
      count_indices<int64_t>(sort, begin, end, digit, shared);
    else
      count_indices<int32_t>(sort, begin, end, digit, shared);
    __syncthreads();
    const bool disorder = pass > 0 || !in_order(sort, begin, end);
    if (threadIdx.x == 0) sort.block_disorder[blockIdx.x] = disorder;
    sort.block_counts[blockIdx.x * kBins + threadIdx.x] = shared.counts[threadIdx.x];
    grid.sync();

    if (!__syncthreads_or(threadIdx.x < gridDim.x && sort.block_disorder[threadIdx.x])) {
      keep_order(sort, begin, end);
      return;
    }
    Prefix<Word> cursor = scan_grid(sort, shared);
    const Entries<Word> to = (sort.passes - pass) % 2 ? sort.sorted : sort.spare;
    for (Word tile = begin; tile < end; tile += kTile<Word>)
      scatter_tile<Word>(sort, from, to, tile, end, digit, cursor.before, shared);
    from = to;
    entries = cursor.total;
  }
  for (int64_t i = entries + thread_number(); i < sort.indices.count; i += thread_count())
    sort.sorted.keys[i] = kNoKey<Word>;
}

template <typename Word>
tsv_status launch_sort(const Call &call, const Indices &indices, const Grouping &grouping,
                       Cargo cargo) {
  const int resident = std::min<int>(kBlocksPerMultiprocessor,
                                     call.device.shared_bytes / (sizeof(Shared<Word>) + 1024));
  const int most_blocks = std::min(resident * call.device.multiprocessors, kThreads);
  const int64_t share = ceil_div(ceil_div(indices.count, kTile<Word>), most_blocks) * kTile<Word>;
  const int64_t blocks = ceil_div(indices.count, share), teams = ceil_div(blocks, kTeam);
  const int key_bits = indices.size > 1 ? 64 - __builtin_clzll(indices.size - 1) : 1;
  const int passes = ceil_div(key_bits, kDigitBits);
  const int64_t spare = passes > 1 ? indices.count : 0;

  Word *scratch;
  TSV_TRY(call.scratch(2 * spare + (blocks + teams) * kBins + blocks, &scratch));
  Word *counts = scratch + 2 * spare;
  Sort<Word> sort = {
      indices,
      cargo,
      static_cast<Word *>(grouping.snapshot.data),
      {static_cast<Word *>(grouping.keys.data), static_cast<Word *>(grouping.positions.data)},
      {scratch, scratch + spare},
      counts,
      counts + blocks * kBins,
      counts + (blocks + teams) * kBins,
      static_cast<Word>(share),
      passes,
      ceil_div(key_bits, passes)};
  void *arguments[] = {&sort};
  TSV_TRY(call.check(cudaFuncSetAttribute(
      sort_by_place<Word>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared<Word>))));
  return call.check(cudaLaunchCooperativeKernel(sort_by_place<Word>, blocks, kThreads, arguments,
                                                sizeof(Shared<Word>), call.stream));
}

} // namespace

tsv_status sort_indices(const Call &call, const Indices &indices, const Grouping &grouping,
                        Cargo cargo) {
  return grouping.keys.wide ? launch_sort<uint64_t>(call, indices, grouping, cargo)
                            : launch_sort<uint32_t>(call, indices, grouping, cargo);
}

} // namespace tsv
