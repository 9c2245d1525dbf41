// Sharing a long segment, the terms of one destination, among threads in index_add's order.
//
// A segment of more than 256 entries is cut into runs of 256 at level 1. One of more than 256^2 is
// also cut into runs of 256^2 at level 2, each the sum of its runs of level 1, and so on. Launch L
// sums the runs of level L into scratch, and finishes the segments of more than 256^(L - 1) and up
// to 256^L entries. Launch 1 finishes all of up to 256.
//
// Runs need no list. Cut the entries into windows of 256^L: since the segments in question are
// longer than a window, at most one first run and one later run of level L begin in each.
#pragma once

#include "index/grouping.cuh"

namespace tsv {

__host__ __device__ inline int64_t windows(int64_t count, int level) {
  return ((count - 1) >> level * kRunBits) + 1;
}

// Each level has a row of sums for each window's later run, then one for each window's first run.
__host__ __device__ inline int64_t first_row(int64_t count, int level) {
  int64_t rows = 0;
  for (int below = 1; below < level; ++below)
    rows += 2 * windows(count, below);
  return rows;
}

inline int highest_level(int64_t length) {
  int level = 0;
  while (length > kRun) {
    length = ceil_div(length, kRun);
    ++level;
  }
  return level;
}

// The rows of sums that `level` has.
inline int64_t run_rows_of(int64_t count, int level) {
  return level <= highest_level(count) ? 2 * windows(count, level) : 0;
}

// What one thread reduces: a segment, or one of its runs.
struct Task {
  Segment entries;
  bool first, whole; // whether it begins where its segment does, and is all of it
};

// The run in row `row` of `level`, which may be empty.
__device__ inline Task find_run(const Grouping &grouping, int level, int64_t row) {
  const int bits = level * kRunBits;
  const int64_t span = int64_t{1} << bits, later_rows = windows(grouping.count, level);
  const bool first = row >= later_rows;
  // A later run's segment holds the window's first entry, and a first run's the next window's.
  const int64_t window = first ? row - later_rows : row, probe = (window + first) << bits;
  if (probe >= grouping.count) return {};
  const Segment segment = grouping.segment_around(probe);
  const int64_t begin = first ? segment.begin : probe + ((segment.begin - probe) & (span - 1));
  if (segment.length() <= span || segment.begin >= probe || begin >> bits != window) return {};
  return {{begin, min(begin + span, segment.end), segment.destination}, first, false};
}

// The segment in row `row` that `level` finishes, which may be empty. Above level 1 the rows are
// those of the first runs of the level below.
__device__ inline Task find_segment(const Grouping &grouping, int level, int64_t row) {
  const int bits = (level - 1) * kRunBits;
  Segment segment = {};
  if (level == 1) {
    segment = grouping.segment(row);
  } else if ((row + 1) << bits < grouping.count) {
    segment = grouping.segment_around((row + 1) << bits);
    if (segment.begin >> bits != row || segment.length() <= int64_t{1} << bits) return {};
  }
  return {segment, true, true};
}

} // namespace tsv
