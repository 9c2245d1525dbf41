// What the regimes of index_add share: the operands, and sums in the promised order.
//
// A term is one slice of the source, and its destination is the slice of the output that its index
// names. A column is the piece of a slice that one thread sums, usually 16 bytes. A run is up to
// 256 successive terms of one destination, which are added from left to right (see
// tsv_index_add_plan).
#pragma once

#include "common/element.cuh"
#include "common/word.cuh"
#include "index/columns.cuh"
#include "index/in_order.cuh"

namespace tsv {

// x, the source and the output.
enum AddOperand { kOld, kSource, kNew };
using Column = Offsets<3>;

struct IndexAdd {
  Indices indices;
  const char *x; // null for zeros
  const char *source;
  char *out;
  Offsets<3> slice_strides;
  Walk<3> columns;
  int64_t inner_columns;
  int64_t row_bytes;
  int word;
  tsv_dtype dtype;
  bool has_rows; // whether a slice is a single row, which is consecutive in every operand
  bool copies;   // whether slices that no index names go from x to out
  bool carried;  // whether the grouping holds the source's words in place of their positions
  uint64_t alpha_bits;
  Findings *findings; // null unless find_order has been queued
  // If `bucketed`, and the indices were found neither in order nor uneven, the grouping's positions
  // are those in a copy of the source that lies `moved_by` bytes from it, or with `halves` are the
  // source's two-byte elements themselves.
  bool bucketed;
  int64_t moved_by;
  bool halves;
};

// Which of the kernels before has made the grouping.
enum class GroupedBy { kOrder, kBuckets, kSort };

__device__ inline GroupedBy find_grouped_by(const IndexAdd &add) {
  if (!add.findings) return GroupedBy::kSort;
  const Findings found = *add.findings;
  if (!found.disorder) return GroupedBy::kOrder;
  return add.bucketed && !found.uneven ? GroupedBy::kBuckets : GroupedBy::kSort;
}

// How a thread holds its share of a slice: a word of V elements, and their sums.
template <typename T, int V>
struct Share {
  using A = Arithmetic<T>;
  using Sum = typename A::Sum;
  using Word = WordOf<sizeof(T) * V>;
  using Sums = Pack<Sum, V>;
  static constexpr int kInFlight = V > 8 ? 4 : 8;

  static __device__ Word load(const char *from) { return *reinterpret_cast<const Word *>(from); }

  static __device__ Word load_old(const IndexAdd &add, const Column &at, int64_t destination) {
    if (!add.x) return {};
    return load(add.x + at[kOld] + destination * add.slice_strides[kOld]);
  }

  static __device__ void store(const IndexAdd &add, const Column &at, int64_t destination,
                               Word terms) {
    *reinterpret_cast<Word *>(add.out + at[kNew] + destination * add.slice_strides[kNew]) = terms;
  }

  static __device__ Sums widen(Word terms) {
    const auto elements = same_bits<Pack<T, V>>(terms);
    Sums sums;
#pragma unroll
    for (int i = 0; i < V; ++i)
      sums.of[i] = A::widen(elements.of[i]);
    return sums;
  }

  static __device__ Word narrow(const Sums &sums) {
    Pack<T, V> elements;
#pragma unroll
    for (int i = 0; i < V; ++i)
      elements.of[i] = A::narrow(sums.of[i]);
    return same_bits<Word>(elements);
  }

  // Negative zero, since adding it changes no bit of any number.
  static __device__ Sums nothing() {
    Sums sums;
#pragma unroll
    for (Sum &sum : sums.of)
      sum = static_cast<Sum>(-Sum{});
    return sums;
  }

  static __device__ void add_sums(Sums &sums, const Sums &more) {
#pragma unroll
    for (int i = 0; i < V; ++i)
      sums.of[i] = A::add(sums.of[i], more.of[i]);
  }

  static __device__ void add_terms(const IndexAdd &add, Sums &sums, Word terms) {
    Sum alpha;
    memcpy(&alpha, &add.alpha_bits, sizeof alpha);
    Sums products = widen(terms);
#pragma unroll
    for (Sum &product : products.of)
      product = A::multiply(alpha, product);
    add_sums(sums, products);
  }

  // Adds a column of the `length` slices of the source at position(0), position(1) and so on, which
  // it keeps in bounds.
  template <typename Locate>
  static __device__ void add_run(const IndexAdd &add, Sums &sums, const char *column, int length,
                                 Locate position) {
    using Position = decltype(position(0));
    const Position last = static_cast<Position>(add.indices.count - 1);
    in_batches<kInFlight>(
        length, position,
        [&](Position i) { return load(column + min(i, last) * add.slice_strides[kSource]); },
        [&](Word terms) { add_terms(add, sums, terms); });
  }

  // The new value of a destination with the entries [begin, end), of which there are at most
  // kRun * kRun, by one thread. add_entries(sums, first, length) adds one run.
  template <typename AddEntries>
  static __device__ Word sum_alone(Word old, int begin, int end, AddEntries add_entries) {
    Sums total = nothing(), sums = widen(old);
#pragma unroll 1
    for (int first = begin; first < end; first += kRun) {
      add_entries(sums, first, min(end - first, kRun));
      add_sums(total, sums);
      sums = nothing();
    }
    return begin < end ? narrow(total) : old;
  }
};

constexpr int kFewIndices = 1024;

tsv_status add_few(const Call &call, const IndexAdd &add);
bool suits_bins(const Call &call, const IndexAdd &add);
tsv_status add_bins(const Call &call, const IndexAdd &add);
bool suits_lines(const Call &call, const IndexAdd &add);
tsv_status add_lines(const Call &call, const IndexAdd &add, const Grouping &grouping);
// Does nothing if the indices do not suit buckets.
tsv_status group_by_buckets(const Call &call, IndexAdd &add, const Grouping &grouping);
size_t run_sum_bytes(const IndexAdd &add);
// The first level of a sum over a grouping, in either of two forms, and then the later levels,
// whose columns must be elements.
bool suits_rows(const IndexAdd &add, const Slices<3> &slices, const Grouping &grouping);
tsv_status add_rows(const Call &call, const IndexAdd &add, const Slices<3> &slices,
                    const Grouping &grouping, char *run_sums);
tsv_status add_columns(const Call &call, const IndexAdd &add, const Grouping &grouping,
                       char *run_sums);
tsv_status add_run_sums(const Call &call, const IndexAdd &add, const Grouping &grouping,
                        char *run_sums);

} // namespace tsv
