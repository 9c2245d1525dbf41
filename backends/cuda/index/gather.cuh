// What the regimes of a gather share.
#pragma once

#include "common/element.cuh"
#include "common/word.cuh"
#include "index/columns.cuh"
#include "index/indices.cuh"

namespace tsv::gathering {

enum Operand { kX, kOut };

constexpr int64_t kLeastSlabBytes = 128;

// The bytes of x that stay in L2 while the output streams through it.
inline int64_t cached_bytes(const Device &device) { return device.l2_bytes / 10; }

// A transform gets each word of x. Where none was found it gets what stands in, and keeps that.
struct Unchanged {
  template <typename Word>
  __device__ Word operator()(Word word, bool) const {
    return word;
  }
};

template <typename T>
struct Scaled {
  typename Arithmetic<T>::Sum alpha;

  template <typename Word>
  __device__ Word operator()(Word word, bool found) const {
    using A = Arithmetic<T>;
    auto pack = same_bits<Pack<T, sizeof(Word) / sizeof(T)>>(word);
#pragma unroll
    for (T &element : pack.of)
      element = A::narrow(A::multiply(alpha, A::widen(element)));
    return found ? same_bits<Word>(pack) : word;
  }
};

struct Gather {
  Indices indices;
  const char *x;
  char *out;
  Offsets<2> slice_strides;
  Walk<2> columns;
  uint32_t bad_bits; // all ones, which are NaN in every float type, or else zeros
  int word;          // the bytes of a column

  int64_t row_bytes() const { return columns.count * word; }
  // Whether a slice is one row of several words, which are consecutive in x and in the output.
  bool has_rows() const {
    return columns.rank == 1 && columns.axes[0].strides[kX] == word &&
           columns.axes[0].strides[kOut] == word;
  }
  // Whether those rows also follow each other in the output.
  bool has_packed_rows() const { return has_rows() && slice_strides[kOut] == row_bytes(); }

  // What stands in for a word of x where the index is bad or padding.
  template <typename Word>
  __device__ Word missing(bool bad) const {
    const uint32_t bits = bad ? bad_bits : 0;
    const uint4 vector = {bits, bits, bits, bits};
    Word word;
    memcpy(&word, &vector, sizeof word);
    return word;
  }
};

// Whether x has so few slices that two cache lines of each stay in L2. Slabs of columns are then
// the best way to read it only once.
inline bool has_wide_slabs(const Call &call, const Gather &gather) {
  return gather.indices.size <= cached_bytes(call.device) / (2 * kLeastSlabBytes);
}

// Loads `length` indices that lie `step` apart.
template <typename Index, int Count>
__device__ void load_typed(const Indices &indices, int64_t first, int64_t step, int length,
                           int64_t (&values)[Count]) {
  const Index *next = static_cast<const Index *>(indices.values.data) + first * indices.stride;
#pragma unroll
  for (int k = 0; k < Count; ++k, next += step * indices.stride)
    values[k] = k < length ? __ldg(next) : 0;
}

template <int Count>
__device__ void load_indices(const Indices &indices, int64_t first, int64_t step, int length,
                             int64_t (&values)[Count]) {
  if (indices.values.wide)
    load_typed<int64_t>(indices, first, step, length, values);
  else
    load_typed<int32_t>(indices, first, step, length, values);
}

// The marked place of index `i`, which is `value`. Reports it if it is bad.
__device__ inline int64_t checked_mark(const Indices &indices, int64_t i, int64_t value) {
  const int64_t marked = indices.marked_place(value);
  if (marked == kBadPlace && !indices.is_padding(value)) indices.report(i);
  return marked;
}

// For packed rows.
tsv_status gather_rows(const Call &call, const Gather &gather);
bool suits_grouped(const Call &call, const Gather &gather);
tsv_status gather_grouped(const Call &call, const tsv_indices &index, const Gather &gather);

} // namespace tsv::gathering
