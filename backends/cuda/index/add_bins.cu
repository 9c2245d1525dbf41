// index_add of many 4-byte elements into a few thousand bins, with no sort of the whole.
//
// The order of additions only needs each bin's terms to be found by rising position. So each tile
// of the source is sorted on its own, in one pass through shared memory, and a bin then collects
// its short stretch of every tile. Neighbouring bins do so at the same time, and share the reads.
#include "index/add.cuh"
#include "index/lanes.cuh"

#include <cub/block/block_scan.cuh>

#include <algorithm>

namespace tsv {
namespace {

constexpr int kTileThreads = 512;
constexpr int kTileWarps = kTileThreads / kWarp;
constexpr int kItems = 60, kBatch = 20; // for each thread, and loaded at once
constexpr int kTile = kTileThreads * kItems;
constexpr int kRankBits = 11; // of an entry among those of its warp and bin
constexpr unsigned kRankMask = (1u << kRankBits) - 1;
static_assert(kItems * kWarp <= kRankMask && kTile <= UINT16_MAX);

constexpr int kThreads = 256;
constexpr int kPiece = kRun * kRun;   // the entries of one bin that a block sums
constexpr int kWindow = kWarp * kRun; // those of them that it holds at once
constexpr int kLeastLanes = 8;        // that copy one stretch
constexpr int64_t kLeastCount = 1 << 19;

// Where a bin's entries lie in a sorted tile.
struct alignas(4) Stretch {
  uint16_t begin, length;
};

struct Range {
  unsigned begin, length;
};

struct Bins {
  int size, tiles;
  uint32_t *words;    // the source, each tile sorted by bin
  Stretch *stretches; // for each bin, of each tile
  Range *bin_pieces;
  unsigned *piece_bins, *piece_count;
  uint32_t *piece_sums;
};

using Counts = Pack<uint16_t, kPerVector<uint16_t>>;

// A warp's counts in vectors, with a last bin for the indices that have no place.
__host__ __device__ int count_vectors(int size) { return size / kPerVector<uint16_t> + 1; }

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
// the tile's stretches. A thread owns a vector of bins.
__device__ void place_bins(const Bins &bins, uint4 *counts) {
  using Scan = cub::BlockScan<unsigned, kTileThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const int vectors = count_vectors(bins.size);
  unsigned placed = 0;
  for (int vector = threadIdx.x; vector - static_cast<int>(threadIdx.x) < vectors;
       vector += kTileThreads) {
    uint4 totals = {};
#pragma unroll 4
    for (int warp = 0; warp < kTileWarps && vector < vectors; ++warp)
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
      const int64_t bin = vector * kPerVector<uint16_t> + i;
      begins.of[i] = static_cast<uint16_t>(next);
      if (bin < bins.size)
        bins.stretches[bin * bins.tiles + blockIdx.x] = {begins.of[i], lengths.of[i]};
    }
    uint4 places = same_bits<uint4>(begins);
#pragma unroll 4
    for (int warp = 0; warp < kTileWarps && vector < vectors; ++warp) {
      const uint4 in_warp = counts[warp * vectors + vector];
      counts[warp * vectors + vector] = places;
      add_counts(places, in_warp);
    }
    __syncthreads();
  }
}

// A block sorts one tile. A warp ranks consecutive entries of it against counts of its own, whose
// memory then holds the sorted words.
__global__ void __launch_bounds__(kTileThreads, 1)
    sort_tiles(const __grid_constant__ Indices indices, const uint32_t *source, const Bins bins) {
  extern __shared__ uint4 memory[];
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int vectors = count_vectors(bins.size);
  const int64_t tile = static_cast<int64_t>(blockIdx.x) * kTile;
  const int64_t first = tile + warp * kItems * kWarp + lane;
  const int left = static_cast<int>(min(indices.count - first, int64_t{kTile}));
  if (thread_number() == 0) *bins.piece_count = 0;
  for (int vector = lane; vector < vectors; vector += kWarp)
    memory[warp * vectors + vector] = {};
  __syncwarp();

  uint16_t *counts = reinterpret_cast<uint16_t *>(memory + warp * vectors);
  unsigned entries[kItems];
  if (indices.values.wide)
    load_bins<int64_t>(indices, first, left, entries);
  else
    load_bins<int32_t>(indices, first, left, entries);
  for (int i = lane * 16; i < min(left, kItems * kWarp); i += kWarp * 16)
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
  for (int vector = threadIdx.x; vector < kTile / kPerVector<uint32_t>; vector += kTileThreads)
    reinterpret_cast<uint4 *>(bins.words + tile)[vector] = memory[vector];
}

// A warp counts one bin's entries and lists its pieces. Where they are listed changes no sum.
__global__ void __launch_bounds__(kThreads) list_pieces(const Bins bins) {
  const int64_t bin = thread_number() / kWarp;
  const unsigned lane = threadIdx.x % kWarp;
  if (bin >= bins.size) return;
  unsigned entries = 0, first = 0;
#pragma unroll 16
  for (int tile = lane; tile < bins.tiles; tile += kWarp)
    entries += bins.stretches[bin * bins.tiles + tile].length;
  const unsigned pieces = ceil_div(__reduce_add_sync(kAllLanes, entries), kPiece);
  if (lane == 0) {
    first = atomicAdd(bins.piece_count, pieces);
    bins.bin_pieces[bin] = {first, pieces};
  }
  first = __shfl_sync(kAllLanes, first, 0);
  for (unsigned piece = lane; piece < pieces; piece += kWarp)
    bins.piece_bins[first + piece] = static_cast<unsigned>(bin);
}

// Sets starts[tile] to the number of the bin's entries in earlier tiles, up to the last and one.
__device__ void number_entries(const Bins &bins, int64_t bin, unsigned *starts, uint16_t *begins) {
  using Scan = cub::BlockScan<unsigned, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
#pragma unroll 8
  for (int tile = threadIdx.x; tile < bins.tiles; tile += kThreads) {
    const Stretch stretch = same_bits<Stretch>(
        __ldg(reinterpret_cast<const uint32_t *>(bins.stretches + bin * bins.tiles + tile)));
    starts[tile] = stretch.length;
    begins[tile] = stretch.begin;
  }
  __syncthreads();
  const int share = ceil_div(bins.tiles, kThreads) | 1; // odd, to spread over the banks
  const int first = threadIdx.x * share, end = min(first + share, bins.tiles);
  unsigned next = 0, total;
  for (int tile = first; tile < end; ++tile)
    next += starts[tile];
  Scan(storage).ExclusiveSum(next, next, total);
  for (int tile = first; tile < end; ++tile) {
    const unsigned length = starts[tile];
    starts[tile] = next;
    next += length;
  }
  if (threadIdx.x == 0) starts[bins.tiles] = total;
  __syncthreads();
}

// Each run is followed by a gap, so that lanes which sum one each use different banks.
__device__ unsigned padded(unsigned entry) { return entry + entry / kRun * kPerVector<uint32_t>; }

// Copies the bin's entries [begin, end) to `window`. A few lanes own each stretch.
__device__ void collect(const Bins &bins, const unsigned *starts, const uint16_t *begins,
                        unsigned begin, unsigned end, uint32_t *window) {
  const int first = static_cast<int>(first_not_below(starts, bins.tiles, begin + 1)) - 1;
  const int limit = static_cast<int>(first_not_below(starts, bins.tiles, end));
  const int lane_bits = 31 - __clz(max(kThreads / (limit - first), kLeastLanes));
  const unsigned lanes = 1u << lane_bits;
  for (int tile = first + (threadIdx.x >> lane_bits); tile < limit; tile += kThreads >> lane_bits) {
    const unsigned start = starts[tile], stop = min(starts[tile + 1], end);
    const unsigned shift = tile * kTile + begins[tile] - start;
#pragma unroll 1
    for (unsigned entry = max(start, begin) + (threadIdx.x & (lanes - 1)); entry < stop;
         entry += lanes)
      __pipeline_memcpy_async(window + padded(entry - begin), bins.words + (shift + entry), 4);
  }
  __pipeline_commit();
  await_line();
}

// A block sums one piece, a window at a time. Each lane of one warp sums a run of the window.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    sum_pieces(const __grid_constant__ IndexAdd add, const Bins bins) {
  using S = Share<T, 1>;
  extern __shared__ uint4 memory[];
  __shared__ uint4 window[(kWindow + kWarp * kPerVector<uint32_t>) / kPerVector<uint32_t>];
  __shared__ typename S::Sums run_sums[kRun];
  if (blockIdx.x >= *bins.piece_count) return;
  unsigned *starts = reinterpret_cast<unsigned *>(memory);
  uint16_t *begins = reinterpret_cast<uint16_t *>(starts + bins.tiles + 1);
  const unsigned bin = bins.piece_bins[blockIdx.x];
  const typename S::Terms old = S::load_old(add, {}, bin);
  const unsigned begin = (blockIdx.x - bins.bin_pieces[bin].begin) * kPiece;
  number_entries(bins, bin, starts, begins);
  const unsigned end = min(begin + kPiece, starts[bins.tiles]);

  for (unsigned next = begin; next < end; next += kWindow) {
    collect(bins, starts, begins, next, min(next + kWindow, end),
            reinterpret_cast<uint32_t *>(window));
    const unsigned run = next + threadIdx.x * kRun;
    if (threadIdx.x < kWarp && run < end) {
      typename S::Sums sums = run == 0 ? S::widen(old) : S::nothing();
      add_words<S>(add, sums, window + padded(run - next) / kPerVector<uint32_t>, 0,
                   min(end - run, kRun));
      run_sums[(run - begin) / kRun] = sums;
    }
    __syncthreads();
  }
  if (threadIdx.x > 0) return;
  typename S::Sums sums = S::nothing();
  for (unsigned run = 0; run < ceil_div(end - begin, kRun); ++run)
    S::add_sums(sums, run_sums[run]);
  bins.piece_sums[blockIdx.x] = same_bits<uint32_t>(sums);
}

// A thread sums the pieces of one bin, the first of which holds the old value.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    sum_bins(const __grid_constant__ IndexAdd add, const Bins bins) {
  using S = Share<T, 1>;
  const int64_t bin = thread_number();
  if (bin >= bins.size) return;
  const Range pieces = bins.bin_pieces[bin];
  const auto add_pieces = [&](typename S::Sums &sums, int first, int length) {
    for (int piece = first; piece < first + length; ++piece)
      S::add_sums(sums, same_bits<typename S::Sums>(bins.piece_sums[pieces.begin + piece]));
  };
  if (pieces.length > 0)
    S::store(add, {}, bin, S::sum_alone(S::narrow(S::nothing()), 0, pieces.length, add_pieces));
  else if (add.copies)
    S::store(add, {}, bin, S::load_old(add, {}, bin));
}

size_t tile_shared_bytes(int size) {
  return std::max<size_t>(kTileWarps * count_vectors(size) * kVectorBytes,
                          kTile * sizeof(uint32_t));
}

size_t piece_shared_bytes(int64_t tiles) {
  return (tiles + 1) * (sizeof(unsigned) + sizeof(uint16_t));
}

template <typename T>
tsv_status launch_sums(const Call &call, const IndexAdd &add, const Bins &bins, int64_t pieces) {
  TSV_TRY(
      call.launch(sum_pieces<T>, {pieces, kThreads, piece_shared_bytes(bins.tiles)}, add, bins));
  return call.launch(sum_bins<T>, {ceil_div(bins.size, kThreads), kThreads}, add, bins);
}

} // namespace

bool suits_bins(const Call &call, const IndexAdd &add) {
  const Indices &indices = add.indices;
  const size_t room = call.device.shared_bytes - 1024;
  return add.columns.count == 1 && add.word == sizeof(uint32_t) &&
         add.slice_strides[kSource] == add.word && indices.stride == 1 && !indices.header &&
         indices.count >= kLeastCount && indices.size > 0 && indices.size <= kTile &&
         tile_shared_bytes(static_cast<int>(indices.size)) <= room &&
         piece_shared_bytes(ceil_div(indices.count, kTile)) <= room / 2;
}

tsv_status add_bins(const Call &call, const IndexAdd &add) {
  const int size = static_cast<int>(add.indices.size);
  const int64_t tiles = ceil_div(add.indices.count, kTile);
  const int64_t pieces = size + add.indices.count / kPiece;
  Bins bins = {};
  bins.size = size;
  bins.tiles = static_cast<int>(tiles);
  TSV_TRY(call.scratch(tiles * (kTile + size) + 2 * size + 2 * pieces + 1, &bins.words));
  bins.stretches = reinterpret_cast<Stretch *>(bins.words + tiles * kTile);
  bins.bin_pieces = reinterpret_cast<Range *>(bins.stretches + tiles * size);
  bins.piece_bins = reinterpret_cast<unsigned *>(bins.bin_pieces + size);
  bins.piece_sums = bins.piece_bins + pieces;
  bins.piece_count = bins.piece_sums + pieces;

  TSV_TRY(call.launch(sort_tiles, {tiles, kTileThreads, tile_shared_bytes(size)}, add.indices,
                      reinterpret_cast<const uint32_t *>(add.source), bins));
  TSV_TRY(call.launch(list_pieces, {ceil_div(size, kThreads / kWarp), kThreads}, bins));
  return add.dtype == TSV_FLOAT32 ? launch_sums<float>(call, add, bins, pieces)
                                  : launch_sums<uint32_t>(call, add, bins, pieces);
}

} // namespace tsv
