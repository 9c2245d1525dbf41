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
#pragma once

#include "common/walk.cuh"
#include "index/in_order.cuh"
#include "index/ranking.cuh"

#include <algorithm>

namespace tsv::bucketing {

using namespace ranking;

constexpr int kItems = 48;     // the most entries of a tile or a bucket that a thread holds
constexpr int kEntryBytes = 4; // in shared memory
constexpr int kStretches = 8;  // the most of a bucket that a thread lists

// What the grouping holds for each entry.
enum class PayloadKind {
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
  PayloadKind payload_kind;
  const char *source;
  char *moved;
  Label *labels;
  uint16_t *begins; // for each tile, of each bucket
  Findings *findings;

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
  __device__ bool abandoned() const {
    return __syncthreads_or(__ldcg(&findings->uneven) || !findings->disorder);
  }
};

// Each block of a pass takes tiles or buckets in turn. With a block for each, a pass that is not
// needed would take tens of microseconds just to start them.
inline LaunchShape pass_shape(const Call &call, int tasks, size_t shared_bytes) {
  return early({std::min(tasks, call.device.multiprocessors), kThreads, shared_bytes});
}

// The first pass, with its sample.
tsv_status sort_tiles(const Call &call, const Indices &indices, const Buckets &buckets);
// The second pass, which writes the grouping.
tsv_status sort_buckets(const Call &call, const Buckets &buckets, const Grouping &grouping);

} // namespace tsv::bucketing
