// What the regimes of index_add share: the operands, and sums in the contract's order.
#pragma once

#include "common/element.cuh"
#include "common/word.cuh"
#include "index/columns.cuh"
#include "index/grouping.cuh"

namespace tsv {

enum AddOperand { kOld, kSource, kNew };

struct IndexAdd {
  Indices indices;
  const char *x; // null for zeros
  const char *source;
  char *out;
  Offsets<3> slice_strides;
  Walk<3> columns;
  int64_t inner_columns;
  int64_t part_bytes; // between the parts of a row that one thread takes
  int word, parts;
  tsv_dtype dtype;
  bool copies;  // whether slices that no index names go from x to out
  bool carried; // whether the grouping holds the source's words in place of their positions
  uint64_t alpha_bits;
};

// Calls add(load(locate(k))) for k from 0 to `length`, in order, with `Batch` loads in flight.
template <int Batch, typename Locate, typename Load, typename Add>
__device__ void add_in_order(int length, Locate locate, Load load, Add add) {
#pragma unroll 1
  for (int done = 0; done < length; done += Batch) {
    const int left = length - done;
    decltype(locate(0)) places[Batch] = {};
    decltype(load(places[0])) values[Batch] = {};
#pragma unroll
    for (int k = 0; k < Batch; ++k)
      if (k < left) places[k] = locate(int64_t{done} + k);
#pragma unroll
    for (int k = 0; k < Batch; ++k)
      if (k < left) values[k] = load(places[k]);
#pragma unroll
    for (int k = 0; k < Batch; ++k)
      if (k < left) add(values[k]);
  }
}

// How a thread holds its share of a slice: P packs of V elements, one from each part of a row.
template <typename T, int V, int P = 1>
struct Share {
  using A = Arithmetic<T>;
  using Sum = typename A::Sum;
  static constexpr int kInFlight = V > 8 ? 4 : 8 / P;

  using Word = WordOf<sizeof(T) * V>;
  struct Terms {
    Word parts[P];
  };
  using Sums = Pack<Sum, V * P>;

  static __device__ Terms load(const IndexAdd &add, const char *at) {
    Terms terms;
#pragma unroll
    for (int p = 0; p < P; ++p)
      terms.parts[p] = *reinterpret_cast<const Word *>(at + p * add.part_bytes);
    return terms;
  }

  static __device__ Terms load_old(const IndexAdd &add, Offsets<3> at, int64_t destination) {
    return add.x ? load(add, add.x + at[kOld] + destination * add.slice_strides[kOld]) : Terms{};
  }

  static __device__ void store(const IndexAdd &add, Offsets<3> at, int64_t destination,
                               const Terms &terms) {
    char *out = add.out + at[kNew] + destination * add.slice_strides[kNew];
#pragma unroll
    for (int p = 0; p < P; ++p)
      *reinterpret_cast<Word *>(out + p * add.part_bytes) = terms.parts[p];
  }

  static __device__ Sums widen(const Terms &terms) {
    const auto elements = same_bits<Pack<T, V * P>>(terms);
    Sums sums;
#pragma unroll
    for (int i = 0; i < V * P; ++i)
      sums.of[i] = A::widen(elements.of[i]);
    return sums;
  }

  static __device__ Terms narrow(const Sums &sums) {
    Pack<T, V * P> elements;
#pragma unroll
    for (int i = 0; i < V * P; ++i)
      elements.of[i] = A::narrow(sums.of[i]);
    return same_bits<Terms>(elements);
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
    for (int i = 0; i < V * P; ++i)
      sums.of[i] = A::add(sums.of[i], more.of[i]);
  }

  static __device__ void add_terms(const IndexAdd &add, Sums &sums, const Terms &terms) {
    Sum alpha;
    memcpy(&alpha, &add.alpha_bits, sizeof alpha);
    Sums products = widen(terms);
#pragma unroll
    for (Sum &product : products.of)
      product = A::multiply(alpha, product);
    add_sums(sums, products);
  }

  // Adds the `length` slices of the source at `positions`, which it keeps in bounds.
  template <typename Position>
  static __device__ void add_run(const IndexAdd &add, Sums &sums, Offsets<3> at,
                                 const Position *positions, int length) {
    const char *column = add.source + at[kSource];
    const Position last = static_cast<Position>(add.indices.count - 1);
    add_in_order<kInFlight>(
        length, [&](int64_t k) { return positions[k]; },
        [&](Position i) { return load(add, column + min(i, last) * add.slice_strides[kSource]); },
        [&](const Terms &terms) { add_terms(add, sums, terms); });
  }

  // The new value of a destination with the entries [begin, end), of which there are at most
  // kRun * kRun, by one thread. add_entries(sums, first, length) adds one run.
  template <typename AddEntries>
  static __device__ Terms sum_alone(const Terms &old, int begin, int end, AddEntries add_entries) {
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

// Adds `length` consecutive 4-byte terms from `first` on. It reads the whole vectors that hold
// them.
template <typename S>
__device__ void add_words(const IndexAdd &add, typename S::Sums &sums, const uint4 *vectors,
                          int64_t first, unsigned length) {
  constexpr int kWords = kPerVector<uint32_t>;
  int next = -static_cast<int>(first % kWords);
  vectors += first / kWords;
  add_in_order<8>(
      ceil_div(static_cast<int>(length) - next, kWords), [&](int64_t k) { return k; },
      [&](int64_t k) { return vectors[k]; },
      [&](uint4 vector) {
        for (const uint32_t word : {vector.x, vector.y, vector.z, vector.w})
          if (static_cast<unsigned>(next++) < length) S::add_terms(add, sums, {{word}});
      });
}

constexpr int kFewIndices = 1024;

tsv_status add_few(const Call &call, const IndexAdd &add);
bool suits_bins(const Call &call, const IndexAdd &add);
tsv_status add_bins(const Call &call, const IndexAdd &add);
bool suits_lines(const Call &call, const IndexAdd &add);
tsv_status add_lines(const Call &call, const IndexAdd &add, const Grouping &grouping);
size_t run_sum_bytes(const IndexAdd &add);
tsv_status add_grouped(const Call &call, const IndexAdd &add, const Grouping &grouping,
                       char *run_sums);

} // namespace tsv
