// Sums each bin from its stretches of the sorted tiles.
#include "common/block_scan.cuh"
#include "index/add.cuh"
#include "index/bins/bins.cuh"

#include <algorithm>

namespace tsv {
namespace {

using namespace binning;
using ranking::count_vectors;
using ranking::Counts;

constexpr int kThreads = 256;
constexpr int kPiece = kRun * kRun;   // the entries of one bin that a block sums
constexpr int kWindow = kWarp * kRun; // those of them that it holds at once
constexpr int64_t kLeastCount = 1 << 19;

// A block turns a vector of bins' begins into their stretches, a thread those of every few tiles,
// and lists the bins' pieces. Where they are listed changes no sum.
__global__ void __launch_bounds__(kThreads) list_pieces(const Bins bins) {
  constexpr int kBins = kPerVector<uint16_t>;
  static_assert(kThreads == kBins * kWarp);
  __shared__ unsigned totals[kBins];
  const int vectors = count_vectors(bins.size), first_bin = blockIdx.x * kBins;
  const unsigned lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  if (lane == 0) totals[warp] = 0;
  __syncthreads();
  unsigned entries[kBins] = {};
  for (int64_t tile = threadIdx.x; tile < bins.tiles; tile += kThreads) {
    const uint4 *row = bins.begins + tile * vectors;
    const uint4 vector = row[blockIdx.x];
    const uint16_t next = static_cast<uint16_t>(row[min(blockIdx.x + 1, vectors - 1)].x);
    const Counts begins = same_bits<Counts>(vector);
#pragma unroll
    for (int i = 0; i < kBins && first_bin + i < bins.size; ++i) {
      const uint16_t length = (i + 1 < kBins ? begins.of[i + 1] : next) - begins.of[i];
      bins.stretches[(first_bin + i) * int64_t{bins.row} + tile] = {begins.of[i], length};
      entries[i] += length;
    }
  }
#pragma unroll
  for (int i = 0; i < kBins; ++i) {
    const unsigned in_warp = __reduce_add_sync(kAllLanes, entries[i]);
    if (lane == 0) atomicAdd(&totals[i], in_warp);
  }
  __syncthreads();

  const unsigned bin = first_bin + warp, pieces = ceil_div(totals[warp], kPiece);
  const unsigned first = __shfl_sync(
      kAllLanes, lane == 0 && pieces > 1 ? atomicAdd(bins.later_count, pieces - 1) : 0, 0);
  if (lane == 0 && bin < bins.size) bins.bin_pieces[bin] = {pieces, first};
  for (unsigned later = lane; later + 1 < pieces; later += kWarp)
    bins.later_bins[first + later] = bin;
}

// Sets starts[tile] to the number of the bin's entries in earlier tiles, up to the last and one.
__device__ void number_entries(const Bins &bins, int64_t bin, unsigned *starts, uint16_t *begins) {
  const uint32_t *stretches = reinterpret_cast<const uint32_t *>(bins.stretches + bin * bins.row);
  int next_tile = threadIdx.x;
  in_batches<12>(
      ceil_div(bins.tiles - next_tile, kThreads),
      [&](int64_t k) { return stretches[threadIdx.x + k * kThreads]; },
      [&](uint32_t bits) {
        starts[next_tile] = same_bits<Stretch>(bits).length;
        begins[next_tile] = same_bits<Stretch>(bits).begin;
        next_tile += kThreads;
      });
  __syncthreads();
  const int share = ceil_div(bins.tiles, kThreads) | 1; // odd, to spread over the banks
  const int first = threadIdx.x * share, end = min(first + share, bins.tiles);
  unsigned own = 0;
  for (int tile = first; tile < end; ++tile)
    own += starts[tile];
  auto [next, total] = sum_over_block(own);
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

// Writes to `window` where the bin's entries [begin, end) lie. A thread owns a stretch, or some
// threads do if there are few.
__device__ void locate_entries(const Bins &bins, const unsigned *starts, const uint16_t *begins,
                               unsigned begin, unsigned end, uint32_t *window) {
  const int found = first_not_below(starts, bins.tiles, threadIdx.x % 2 ? end : begin + 1);
  const int first = __shfl_sync(kAllLanes, found, 0) - 1, limit = __shfl_sync(kAllLanes, found, 1);
  const int lane_bits = 31 - __clz(max(kThreads / (limit - first), 1));
  const unsigned lanes = 1u << lane_bits;
  for (int tile = first + (threadIdx.x >> lane_bits); tile < limit; tile += kThreads >> lane_bits) {
    const unsigned start = starts[tile], stop = min(starts[tile + 1], end) - begin;
    const unsigned shift = tile * kTile + begins[tile] - start + begin;
#pragma unroll 1
    for (int entry = max(start, begin) - begin + (threadIdx.x & (lanes - 1));
         entry < static_cast<int>(stop); entry += lanes)
      window[padded(entry)] = shift + entry;
  }
}

// Replaces the window's first `length` places by the words that lie there.
__device__ void fetch_entries(const Bins &bins, int length, uint32_t *window) {
  static_assert(kThreads == kRun);
  uint32_t *const column = window + threadIdx.x, *next = column;
  in_batches<kWarp / 2>(
      ceil_div(length - static_cast<int>(threadIdx.x), kRun),
      [&](int64_t run) { return column[static_cast<unsigned>(run) * padded(kRun)]; },
      [&](unsigned place) { return __ldg(bins.words + place); },
      [&](uint32_t word) {
        *next = word;
        next += padded(kRun);
      });
}

// A block sums one piece, a window at a time. Each lane of one warp sums a run of the window.
template <typename T>
__global__ void __launch_bounds__(kThreads)
    sum_pieces(const __grid_constant__ IndexAdd add, const Bins bins) {
  using S = Share<T, 1>;
  extern __shared__ uint4 memory[];
  __shared__ uint4 window[(kWindow + kWarp * kPerVector<uint32_t>) / kPerVector<uint32_t>];
  __shared__ typename S::Sums run_sums[kRun];
  const int later = static_cast<int>(blockIdx.x) - bins.size;
  if (later >= 0 && later >= *bins.later_count) return;
  unsigned *starts = reinterpret_cast<unsigned *>(memory);
  uint16_t *begins = reinterpret_cast<uint16_t *>(starts + bins.tiles + 1);
  const unsigned bin = later < 0 ? blockIdx.x : bins.later_bins[later];
  const typename S::Word old = S::load_old(add, {}, bin);
  const unsigned begin = later < 0 ? 0 : (later - bins.bin_pieces[bin].first_later + 1) * kPiece;
  number_entries(bins, bin, starts, begins);
  const unsigned end = min(begin + kPiece, starts[bins.tiles]);

  for (unsigned next = begin; next < end; next += kWindow) {
    const unsigned length = min(end - next, kWindow);
    uint32_t *words = reinterpret_cast<uint32_t *>(window);
    locate_entries(bins, starts, begins, next, next + length, words);
    __syncthreads();
    fetch_entries(bins, length, words);
    __syncthreads();
    const unsigned run = next + threadIdx.x * kRun;
    if (threadIdx.x < kWarp && run < end) {
      typename S::Sums sums = run == 0 ? S::widen(old) : S::nothing();
      const unsigned terms = min(end - run, kRun), whole = terms / kPerVector<uint32_t>;
      const uint4 *vectors = window + padded(run - next) / kPerVector<uint32_t>;
#pragma unroll 8
      for (unsigned k = 0; k < whole; ++k) {
        const uint4 vector = vectors[k];
        for (const uint32_t word : {vector.x, vector.y, vector.z, vector.w})
          S::add_terms(add, sums, word);
      }
      for (unsigned k = whole * kPerVector<uint32_t>; k < terms; ++k)
        S::add_terms(add, sums, words[padded(run - next) + k]);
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
  const Pieces pieces = bins.bin_pieces[bin];
  const uint32_t *later = bins.piece_sums + bins.size + pieces.first_later;
  const auto add_pieces = [&](typename S::Sums &sums, int first, int length) {
    for (int piece = first; piece < first + length; ++piece)
      S::add_sums(
          sums, same_bits<typename S::Sums>(piece == 0 ? bins.piece_sums[bin] : later[piece - 1]));
  };
  if (pieces.count > 0)
    S::store(add, {}, bin, S::sum_alone(S::narrow(S::nothing()), 0, pieces.count, add_pieces));
  else if (add.copies)
    S::store(add, {}, bin, S::load_old(add, {}, bin));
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
  const size_t room = call.device.shared_bytes - kReservedSharedBytes;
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
  bins.row = ceil_div(bins.tiles, kWarp) * kWarp;
  const int64_t begins = tiles * count_vectors(size), stretches = int64_t{bins.row} * size;
  TSV_TRY(call.scratch(tiles * kTile + stretches + begins * kPerVector<uint32_t> + 2 * size +
                           2 * pieces + 1,
                       &bins.words));
  bins.stretches = reinterpret_cast<Stretch *>(bins.words + tiles * kTile);
  bins.begins = reinterpret_cast<uint4 *>(bins.stretches + stretches);
  bins.bin_pieces = reinterpret_cast<Pieces *>(bins.begins + begins);
  bins.later_bins = reinterpret_cast<unsigned *>(bins.bin_pieces + size);
  bins.piece_sums = bins.later_bins + pieces;
  bins.later_count = bins.piece_sums + pieces;

  TSV_TRY(sort_tiles(call, add.indices, reinterpret_cast<const uint32_t *>(add.source), bins));
  TSV_TRY(call.launch(list_pieces, {ceil_div(size, kThreads / kWarp), kThreads}, bins));
  return add.dtype == TSV_FLOAT32 ? launch_sums<float>(call, add, bins, pieces)
                                  : launch_sums<uint32_t>(call, add, bins, pieces);
}

} // namespace tsv
