// Sorts each tile of the source by bin, in shared memory.
#include "index/bins.cuh"

#include "common/word.cuh"

#include <cub/block/block_scan.cuh>

#include <algorithm>

namespace tsv::binning {
namespace {

constexpr int kThreads = 512;
constexpr int kWarps = kThreads / kWarp;
constexpr int kItems = kTile / kThreads;
constexpr int kBatch = kItems / 3; // indices that a thread loads at once
constexpr int kPrefetched = 16;    // words that one prefetch brings
constexpr int kRankBits = 11;      // of an entry among those of its warp and bin
constexpr unsigned kRankMask = (1u << kRankBits) - 1;
static_assert(kTile % (6 * kThreads) == 0 && kItems * kWarp <= kRankMask && kTile <= UINT16_MAX);

__device__ __noinline__ unsigned rank_among_peers(unsigned leader, uint16_t *count,
                                                  unsigned earlier) {
  const unsigned peers = lanes_with_same<kLaneBits>(leader);
  __syncwarp();
  if (threadIdx.x % kWarp == leader) *count = static_cast<uint16_t>(earlier + __popc(peers));
  __syncwarp();
  return earlier + lower_lanes(peers);
}

// How many of the warp's earlier entries went to this count. Lanes seldom share a bin, so each
// writes the next count signed with its number, and only if one is overwritten do they confer.
__device__ unsigned rank_in_warp(uint16_t *count) {
  const unsigned lane = threadIdx.x % kWarp, earlier = *count & kRankMask;
  __syncwarp();
  *count = static_cast<uint16_t>((earlier + 1) | lane << kRankBits);
  __syncwarp();
  const unsigned leader = *count >> kRankBits;
  return __all_sync(kAllLanes, leader == lane) ? earlier : rank_among_peers(leader, count, earlier);
}

// Sets each of the thread's entries, of which those below `left` exist, to its bin.
template <typename Index>
__device__ void load_bins(const Indices &indices, int64_t first, int left,
                          unsigned (&entries)[kItems]) {
  using Unsigned = std::make_unsigned_t<Index>;
  const Index *values = static_cast<const Index *>(indices.values.data) + first;
  const unsigned size = static_cast<unsigned>(indices.size);
  const unsigned wrap = indices.negative == TSV_NEGATIVE_WRAP ? size : 0;
#pragma unroll
  for (int done = 0; done < kItems; done += kBatch) {
    Index batch[kBatch];
#pragma unroll
    for (int k = 0; k < kBatch; ++k)
      batch[k] = (done + k) * kWarp < left ? __ldcs(values + (done + k) * kWarp) : size;
#pragma unroll
    for (int k = 0; k < kBatch; ++k) {
      const Unsigned place = static_cast<Unsigned>(batch[k]) + (batch[k] < 0 ? wrap : 0);
      entries[done + k] = static_cast<unsigned>(min(place, Unsigned{size}));
    }
    __syncwarp(); // or the compiler starts more loads than it has registers for
  }
}

// Appends to each entry its rank. Returns the highest bin.
__device__ unsigned rank_entries(uint16_t *counts, unsigned (&entries)[kItems]) {
  unsigned highest = 0;
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    unsigned &entry = entries[item];
    highest = max(highest, entry);
    entry = entry << kRankBits | rank_in_warp(counts + entry);
    asm volatile("" : "+r"(entry)); // keeps the two in one register
  }
  return highest;
}

// Moves each of the thread's words of the source to the place that its entry names.
__device__ void stage_words(const uint32_t *words, int left, const unsigned (&entries)[kItems],
                            uint32_t *staged) {
#pragma unroll
  for (int done = 0; done < kItems; done += kItems / 2) {
    uint32_t batch[kItems / 2];
#pragma unroll
    for (int k = 0; k < kItems / 2; ++k)
      batch[k] = (done + k) * kWarp < left ? __ldcs(words + (done + k) * kWarp) : 0;
#pragma unroll
    for (int k = 0; k < kItems / 2; ++k)
      staged[entries[done + k]] = batch[k];
  }
}

__device__ void add_counts(uint4 &sums, uint4 signed_counts) {
  constexpr unsigned kPairMask = kRankMask << 16 | kRankMask;
  sums = {sums.x + (signed_counts.x & kPairMask), sums.y + (signed_counts.y & kPairMask),
          sums.z + (signed_counts.z & kPairMask), sums.w + (signed_counts.w & kPairMask)};
}

// Turns each warp's count of a bin into the place in the tile of its first such entry, and records
// where the bins begin. A thread owns a vector of bins.
__device__ void place_bins(const Bins &bins, uint4 *counts) {
  using Scan = cub::BlockScan<unsigned, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const int vectors = count_vectors(bins.size);
  unsigned placed = 0;
  for (int vector = threadIdx.x; vector - static_cast<int>(threadIdx.x) < vectors;
       vector += kThreads) {
    uint4 totals = {};
#pragma unroll 4
    for (int warp = 0; warp < kWarps && vector < vectors; ++warp)
      add_counts(totals, counts[warp * vectors + vector]);
    const Counts lengths = same_bits<Counts>(totals);
    const unsigned pairs = totals.x + totals.y + totals.z + totals.w;
    unsigned next, total;
    Scan(storage).ExclusiveSum((pairs & UINT16_MAX) + (pairs >> 16), next, total);
    next += placed;
    placed += total;

    Counts begins;
#pragma unroll
    for (int i = 0; i < kPerVector<uint16_t>; next += lengths.of[i++]) {
      begins.of[i] = static_cast<uint16_t>(next);
    }
    uint4 places = same_bits<uint4>(begins);
    if (vector < vectors) bins.begins[static_cast<int64_t>(blockIdx.x) * vectors + vector] = places;
#pragma unroll 4
    for (int warp = 0; warp < kWarps && vector < vectors; ++warp) {
      const uint4 in_warp = counts[warp * vectors + vector];
      counts[warp * vectors + vector] = places;
      add_counts(places, in_warp);
    }
    __syncthreads();
  }
}

// A block sorts one tile. A warp ranks consecutive entries of it against counts of its own, whose
// memory then holds the sorted words.
__global__ void __launch_bounds__(kThreads, 1)
    sort_tile(const __grid_constant__ Indices indices, const uint32_t *source, const Bins bins) {
  extern __shared__ uint4 memory[];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int vectors = count_vectors(bins.size);
  const int64_t tile = static_cast<int64_t>(blockIdx.x) * kTile;
  const int64_t first = tile + warp * kItems * kWarp + lane;
  const int left = static_cast<int>(min(indices.count - first, int64_t{kTile}));
  if (thread_number() == 0) *bins.later_count = 0;
  for (int vector = lane; vector < vectors; vector += kWarp)
    memory[warp * vectors + vector] = {};
  __syncwarp();

  uint16_t *counts = reinterpret_cast<uint16_t *>(memory + warp * vectors);
  unsigned entries[kItems];
  if (indices.values.wide)
    load_bins<int64_t>(indices, first, left, entries);
  else
    load_bins<int32_t>(indices, first, left, entries);
  for (int i = lane * kPrefetched; i < min(left, kItems * kWarp); i += kWarp * kPrefetched)
    prefetch(source + first - lane + i);
  if (rank_entries(counts, entries) == indices.size) {
#pragma unroll 1
    for (int i = 0; i < min(left, kItems * kWarp); i += kWarp)
      indices.checked_place(first + i);
  }
  __syncthreads();
  place_bins(bins, memory);
#pragma unroll
  for (int item = 0; item < kItems; ++item)
    entries[item] = counts[entries[item] >> kRankBits] + (entries[item] & kRankMask);
  __syncthreads();
  stage_words(source + first, left, entries, reinterpret_cast<uint32_t *>(memory));
  __syncthreads();
#pragma unroll 5
  for (int vector = threadIdx.x; vector < kTile / kPerVector<uint32_t>; vector += kThreads)
    reinterpret_cast<uint4 *>(bins.words + tile)[vector] = memory[vector];
}

} // namespace

size_t tile_shared_bytes(int size) {
  return std::max<size_t>(kWarps * count_vectors(size) * kVectorBytes, kTile * sizeof(uint32_t));
}

tsv_status sort_tiles(const Call &call, const Indices &indices, const uint32_t *source,
                      const Bins &bins) {
  return call.launch(sort_tile, {bins.tiles, kThreads, tile_shared_bytes(bins.size)}, indices,
                     source, bins);
}

} // namespace tsv::binning
