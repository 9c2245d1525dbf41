// A stable radix sort of the indices by place, in one cooperative launch.
//
// Unlike a library's sort it checks the indices as it reads them, drops those with no place (which
// would cost a bit of key), and stops at once if they are already in order.
#include "common/regime.cuh"
#include "index/grouping.cuh"

#include <cooperative_groups.h>
#include <cub/block/block_scan.cuh>
#include <cuda_pipeline.h>

#include <algorithm>

namespace tsv {
namespace {

constexpr int kDigitBits = 9;
constexpr int kBins = 1 << kDigitBits;
constexpr int kThreads = kBins; // so that a thread can own a bin
constexpr int kBlocksPerMultiprocessor = 2;
constexpr int kWarps = kThreads / kWarp;
constexpr int kTeam = 32; // blocks whose counts are added up first
constexpr size_t kWarpCountBytes = kWarps * kBins * sizeof(uint16_t);

// The most entries of a tile that a thread holds.
template <typename Word>
constexpr int kItems = 64 / sizeof(Word);
template <typename Word>
constexpr int kItemBytes = 2 * sizeof(Word) * kThreads; // of shared memory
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
  const unsigned *needed;
  Word *snapshot;
  Entries<Word> sorted, spare;
  Word *block_counts, *team_counts; // a row of kBins each
  Word *block_disorder;
  int items, tiles; // for each thread in a tile, and for each block
  int passes, digit_bits;
};

template <typename Word>
using Scan = cub::BlockScan<Word, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

// Besides the memory that holds each warp's counts of a tile, and then the sorted tile.
template <typename Word>
struct Shared {
  union {
    unsigned counts[kBins];
    Word shifts[kBins]; // from a bin's place in the tile to its place in the output
  };
  typename Scan<Word>::TempStorage scan;
};

template <typename Word>
struct Pass {
  Entries<Word> from, to; // in the first pass, `from` has no positions
  Word begin, end;        // of the block's entries
  int shift, bits;

  __device__ unsigned digit(Word key) const {
    return static_cast<unsigned>(key >> shift) & ((1u << bits) - 1);
  }
  // With a short digit, some threads have none.
  __device__ bool owns_bin() const { return threadIdx.x >> bits == 0; }

  // Calls use(i, load(i)) for this thread's part of the block's entries.
  template <typename Load, typename Use>
  __device__ void for_each(Load load, Use use) const {
    Word i = begin + threadIdx.x;
    in_batches<kItems<Word> / 2>(
        i < end ? static_cast<int>(ceil_div(end - i, kThreads)) : 0,
        [&, first = i](int64_t k) { return load(first + static_cast<Word>(k) * kThreads); },
        [&](auto value) {
          use(i, value);
          i += kThreads;
        });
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
__device__ Prefix<Word> scan_rows(const Word *counts, int rows, int row) {
  Prefix<Word> prefix = {0, 0};
  in_batches<kItems<Word>>(
      rows, [&](int64_t r) { return counts[r * kBins + threadIdx.x]; },
      [&](Word count) {
        prefix.total += count;
        if (row-- > 0) prefix.before += count;
      });
  return prefix;
}

// Where this block's first entry of this thread's bin goes, and how many entries there are in all.
template <typename Word>
__device__ Prefix<Word> scan_grid(const Sort<Word> &sort, bool owns_bin, Shared<Word> &shared) {
  const int blocks = gridDim.x, team = blockIdx.x / kTeam, member = blockIdx.x % kTeam;
  Prefix<Word> bin = scan_rows(sort.block_counts + team * kTeam * kBins,
                               owns_bin ? min(blocks - team * kTeam, kTeam) : 0, member);
  if (blocks > kTeam) {
    if (member == 0) sort.team_counts[team * kBins + threadIdx.x] = bin.total;
    cooperative_groups::this_grid().sync();
    const Prefix<Word> teams =
        scan_rows(sort.team_counts, owns_bin ? ceil_div(blocks, kTeam) : 0, team);
    bin = {teams.before + bin.before, teams.total};
  }
  const Prefix<Word> bins = scan_block(bin.total, shared);
  return {bins.before + bin.before, bins.total};
}

// Writes the block's part of the snapshot and counts its digits.
template <typename Index, typename Word>
__device__ void count_indices(const Sort<Word> &sort, const Pass<Word> &pass, unsigned *counts) {
  const Indices &indices = sort.indices;
  const Index *values = static_cast<const Index *>(indices.values.data);
  Word bad = kNoKey<Word>;
  pass.for_each([&](Word i) { return __ldcs(values + i * indices.stride); },
                [&](Word i, Index value) {
                  const Word key = static_cast<Word>(indices.place(value));
                  sort.snapshot[i] = key;
                  if (key != kNoKey<Word>)
                    atomicAdd(&counts[pass.digit(key)], 1);
                  else if (!indices.is_padding(value))
                    bad = i;
                });
  if (bad != kNoKey<Word>) indices.report(bad);
}

template <typename Word>
__device__ void count_digits(const Sort<Word> &sort, const Pass<Word> &pass, unsigned *counts) {
  counts[threadIdx.x] = 0;
  __syncthreads();
  if (pass.from.positions)
    pass.for_each([&](Word i) { return pass.from.keys[i]; },
                  [&](Word, Word key) { atomicAdd(&counts[pass.digit(key)], 1); });
  else if (sort.indices.values.wide)
    count_indices<int64_t>(sort, pass, counts);
  else
    count_indices<int32_t>(sort, pass, counts);
  __syncthreads();
  sort.block_counts[blockIdx.x * kBins + threadIdx.x] = counts[threadIdx.x];
}

// Whether the block's part of the snapshot, and the index before it, are in order.
template <typename Word>
__device__ bool in_order(const Sort<Word> &sort, const Pass<Word> &pass) {
  const Indices &indices = sort.indices;
  const Word *keys = sort.snapshot;
  const auto rises = [&](Word i) { return keys[i] <= keys[min(i + 1, pass.end - 1)]; };
  // The first few nearly always tell.
  if (!__syncthreads_and(rises(min(pass.begin + threadIdx.x, pass.end - 1)))) return false;
  bool ordered =
      threadIdx.x != 0 || pass.begin == 0 ||
      static_cast<Word>(indices.place(indices.value(pass.begin - 1))) <= keys[pass.begin];
  pass.for_each(rises, [&](Word, bool rising) { ordered &= rising; });
  return __syncthreads_and(ordered);
}

// Fills the entries from `first` on, up to the end of the last vector, which may be read whole.
template <typename Word>
__device__ void end_entries(const Sort<Word> &sort, int64_t first) {
  const int64_t end = ceil_div(sort.indices.count, kPerVector<Word>) * kPerVector<Word>;
  for (int64_t i = first + thread_number(); i < end; i += thread_count()) {
    sort.sorted.keys[i] = kNoKey<Word>;
    sort.sorted.positions[i] = 0;
  }
}

template <typename Word>
__device__ void keep_order(const Sort<Word> &sort, const Pass<Word> &pass) {
  const Cargo &cargo = sort.cargo;
  pass.for_each([&](Word i) { return sort.snapshot[i]; },
                [&](Word i, Word key) { sort.sorted.keys[i] = key; });
  pass.for_each([&](Word i) -> Word { return cargo.words ? cargo.words[i * cargo.stride] : i; },
                [&](Word i, Word position) { sort.sorted.positions[i] = position; });
  end_entries(sort, sort.indices.count);
}

// How many of the warp's earlier entries have this digit. `counts` is the warp's own.
__device__ unsigned rank_in_warp(bool present, unsigned digit, uint16_t *counts) {
  const unsigned peers = lanes_with_same<kDigitBits>(digit) & __ballot_sync(kAllLanes, present);
  const unsigned lower_peers = lower_lanes(peers), earlier = counts[digit];
  __syncwarp();
  if (present && lower_peers == 0) counts[digit] = static_cast<uint16_t>(earlier + __popc(peers));
  __syncwarp();
  return earlier + lower_peers;
}

// Turns each warp's count of this thread's bin into the place in the tile of its first such entry,
// and moves `cursor` past the tile's. Returns how many entries the tile has.
template <typename Word>
__device__ unsigned place_bins(bool owns_bin, uint16_t *warp_counts, Word &cursor,
                               Shared<Word> &shared) {
  uint16_t *counts = warp_counts + threadIdx.x;
  unsigned count = 0;
  if (owns_bin) {
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp)
      count += counts[warp * kBins];
  }
  const Prefix<Word> bins = scan_block<Word>(count, shared);
  if (owns_bin) {
    shared.shifts[threadIdx.x] = cursor - bins.before;
    cursor += count;
    unsigned next = static_cast<unsigned>(bins.before);
#pragma unroll
    for (int warp = 0; warp < kWarps; ++warp) {
      const unsigned in_warp = counts[warp * kBins];
      counts[warp * kBins] = static_cast<uint16_t>(next);
      next += in_warp;
    }
  }
  return static_cast<unsigned>(bins.total);
}

// A thread's part of a tile: every kWarp-th entry from `first` on.
template <typename Word>
struct Hand {
  Word first;
  Word keys[kItems<Word>];

  __device__ bool has(int item) const { return keys[item] != kNoKey<Word>; }

  __device__ void load(const Pass<Word> &pass, Word tile, int items) {
    first = tile + threadIdx.x / kWarp * items * kWarp + threadIdx.x % kWarp;
    const int left = first < pass.end ? static_cast<int>(min(pass.end - first, Word{kThreads})) : 0;
    const Word *from = pass.from.keys + first;
#pragma unroll
    for (int item = 0; item < kItems<Word>; ++item)
      keys[item] = item * kWarp < min(left, items * kWarp) ? from[item * kWarp] : kNoKey<Word>;
  }
};

// Starts to move what the thread's entries carry to their places.
template <typename Word>
__device__ void stage_positions(const Sort<Word> &sort, const Pass<Word> &pass,
                                const Hand<Word> &hand, const unsigned (&places)[kItems<Word>],
                                Word *staged) {
  const auto fetch = [&](const auto *from, int64_t step) {
#pragma unroll
    for (int item = 0; item < kItems<Word>; ++item, from += step)
      if (hand.has(item)) __pipeline_memcpy_async(staged + places[item], from, sizeof *from);
    __pipeline_commit();
  };
  if (pass.from.positions) return fetch(pass.from.positions + hand.first, kWarp);
  const Cargo &cargo = sort.cargo;
  if (cargo.words) return fetch(cargo.words + hand.first * cargo.stride, kWarp * cargo.stride);
#pragma unroll
  for (int item = 0; item < kItems<Word>; ++item)
    if (hand.has(item)) staged[places[item]] = hand.first + item * kWarp;
}

// Sorts a tile into `staged`, whose memory first holds the counts. Returns its number of entries.
template <typename Word>
__device__ unsigned stage_tile(const Sort<Word> &sort, const Pass<Word> &pass,
                               const Hand<Word> &hand, Entries<Word> staged, Word &cursor,
                               Shared<Word> &shared) {
  uint16_t *warp_counts = reinterpret_cast<uint16_t *>(staged.keys);
  uint16_t *counts = warp_counts + threadIdx.x / kWarp * kBins;
  for (unsigned bin = threadIdx.x % kWarp * kPerVector<uint16_t>; bin >> pass.bits == 0;
       bin += kWarp * kPerVector<uint16_t>)
    *reinterpret_cast<uint4 *>(counts + bin) = {};
  __syncwarp();
  unsigned places[kItems<Word>] = {};
#pragma unroll
  for (int item = 0; item < kItems<Word>; ++item) {
    if (item == sort.items) break;
    places[item] = rank_in_warp(hand.has(item), pass.digit(hand.keys[item]), counts);
  }
  __syncthreads();
  const unsigned entries = place_bins(pass.owns_bin(), warp_counts, cursor, shared);
  __syncthreads();
#pragma unroll
  for (int item = 0; item < kItems<Word>; ++item)
    places[item] += counts[pass.digit(hand.keys[item])];
  __syncthreads();
  stage_positions(sort, pass, hand, places, staged.positions);
#pragma unroll
  for (int item = 0; item < kItems<Word>; ++item)
    if (hand.has(item)) staged.keys[places[item]] = hand.keys[item];
  return entries;
}

// Moves the block's entries to their bins, a sorted tile at a time.
template <typename Word>
__device__ void scatter(const Sort<Word> &sort, const Pass<Word> &pass, Word cursor,
                        Shared<Word> &shared) {
  extern __shared__ uint4 memory[];
  const unsigned tile_length = sort.items * kThreads;
  Word *words = reinterpret_cast<Word *>(memory);
  const Entries<Word> staged = {words, words + tile_length};
  Hand<Word> hand;
  hand.load(pass, pass.begin, sort.items);
  for (Word tile = pass.begin; tile < pass.end; tile += tile_length) {
    const unsigned entries = stage_tile(sort, pass, hand, staged, cursor, shared);
    hand.load(pass, tile + tile_length, sort.items);
    __pipeline_wait_prior(0);
    __syncthreads();
#pragma unroll 4
    for (unsigned place = threadIdx.x; place < entries; place += kThreads) {
      const Word key = staged.keys[place], i = shared.shifts[pass.digit(key)] + place;
      pass.to.keys[i] = key;
      pass.to.positions[i] = staged.positions[place];
    }
    __syncthreads();
  }
}

// A block owns some consecutive tiles. A warp ranks consecutive entries of a tile; a thread holds a
// few of them, and keeps the block's cursor into one bin.
template <typename Word>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    sort_by_place(const __grid_constant__ Sort<Word> sort) {
  __shared__ Shared<Word> shared;
  if (sort.needed && !*sort.needed) return;
  const Word share = static_cast<Word>(sort.tiles) * sort.items * kThreads;
  Word entries = static_cast<Word>(sort.indices.count);
  Pass<Word> pass = {{sort.snapshot, nullptr}, {}, blockIdx.x * share, 0, 0, sort.digit_bits};
  for (int left = sort.passes; left > 0; --left) {
    const bool first = left == sort.passes;
    pass.to = left % 2 ? sort.sorted : sort.spare;
    pass.end = min(pass.begin + share, entries);
    count_digits(sort, pass, shared.counts);
    const bool disorder = !first || !in_order(sort, pass);
    if (threadIdx.x == 0) sort.block_disorder[blockIdx.x] = disorder;
    cooperative_groups::this_grid().sync();
    if (first && !__syncthreads_or(threadIdx.x < gridDim.x && sort.block_disorder[threadIdx.x]))
      return keep_order(sort, pass);

    const Prefix<Word> cursor = scan_grid(sort, pass.owns_bin(), shared);
    scatter(sort, pass, cursor.before, shared);
    if (left > 1) cooperative_groups::this_grid().sync();
    entries = cursor.total;
    pass.from = pass.to;
    pass.shift += pass.bits;
  }
  end_entries(sort, entries);
}

// A short list is spread over one team, to keep each block's wait short, and a long one over all
// the blocks that fit on the device at once. Returns the number of blocks.
template <typename Word>
int64_t share_entries(const Device &device, Sort<Word> &sort) {
  constexpr int64_t kMostTeamItems = 8;
  constexpr int kBlockBytes =
      kItems<Word> * kItemBytes<Word> + sizeof(Shared<Word>) + kReservedSharedBytes;
  const int resident = std::clamp(device.shared_bytes / kBlockBytes, 1, kBlocksPerMultiprocessor);
  const int64_t rows = ceil_div(sort.indices.count, kThreads);
  const int64_t share =
      std::max(ceil_div(rows, std::min(resident * device.multiprocessors, kThreads)),
               std::min(ceil_div(rows, kTeam), kMostTeamItems));
  sort.tiles = static_cast<int>(ceil_div(share, kItems<Word>));
  sort.items = static_cast<int>(ceil_div(share, sort.tiles));
  return ceil_div(rows, int64_t{sort.tiles} * sort.items);
}

// A context may have only some of the device's multiprocessors, as under MPS. No attribute says
// so, but the launch does, and fewer blocks give the same order.
template <typename Word>
cudaError_t launch_resident(const Call &call, Sort<Word> &sort) {
  void *arguments[] = {&sort};
  for (Device usable = call.device;; usable.multiprocessors /= 2) {
    const int64_t blocks = share_entries(usable, sort);
    const size_t shared_bytes = std::max<size_t>(sort.items * kItemBytes<Word>, kWarpCountBytes);
    const cudaError_t error = cudaLaunchCooperativeKernel(sort_by_place<Word>, blocks, kThreads,
                                                          arguments, shared_bytes, call.stream);
    if (error != cudaErrorCooperativeLaunchTooLarge || usable.multiprocessors == 1) return error;
    cudaGetLastError();
  }
}

template <typename Word>
tsv_status launch_sort(const Call &call, const Indices &indices, const Grouping &grouping,
                       Cargo cargo, const unsigned *needed) {
  const int key_bits = indices.size > 1 ? 64 - __builtin_clzll(indices.size - 1) : 1;
  Sort<Word> sort = {};
  sort.indices = indices;
  sort.cargo = cargo;
  sort.needed = needed;
  sort.passes = ceil_div(key_bits, kDigitBits);
  sort.digit_bits = ceil_div(key_bits, sort.passes);
  sort.snapshot = static_cast<Word *>(grouping.snapshot.data);
  sort.sorted = {static_cast<Word *>(grouping.keys.data),
                 static_cast<Word *>(grouping.positions.data)};

  const int64_t blocks = std::min<int64_t>(ceil_div(indices.count, kThreads), kThreads); // at most
  const int64_t teams = ceil_div(blocks, kTeam), spare = sort.passes > 1 ? indices.count : 0;
  TSV_TRY(call.scratch((blocks + teams + 1) * kBins + 2 * spare, &sort.block_counts));
  sort.team_counts = sort.block_counts + blocks * kBins;
  sort.block_disorder = sort.team_counts + teams * kBins;
  sort.spare = {sort.block_disorder + kBins, sort.block_disorder + kBins + spare};

  TSV_TRY(call.check(cudaFuncSetAttribute(sort_by_place<Word>,
                                          cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          kItems<Word> * kItemBytes<Word>)));
  TSV_TRY(call.check(launch_resident(call, sort)));
  note_regime("a sort in one pass", sort.passes == 1);
  note_regime("a sort by several teams", indices.count > kTeam * kItems<Word> * kThreads);
  if (sort.passes > 1 && !needed) {
    note_regime_if("a sort in several passes", call.stream, sort.block_disorder, true);
    note_regime_if("indices that are in order already", call.stream, sort.block_disorder, false);
  }
  return TSV_OK;
}

} // namespace

tsv_status sort_indices(const Call &call, const Indices &indices, const Grouping &grouping,
                        Cargo cargo, const unsigned *needed) {
  return grouping.keys.wide ? launch_sort<uint64_t>(call, indices, grouping, cargo, needed)
                            : launch_sort<uint32_t>(call, indices, grouping, cargo, needed);
}

} // namespace tsv
