// What map_terms and reduce_terms share: a plan's operands as a kernel sees them.
//
// A thread owns a column: V neighbouring elements of a slice. V is kVector for 16-bit and 32-bit
// floats in dense, aligned rows, and 1 for everything else.
#pragma once

#include "common/element.cuh"
#include "index/columns.cuh"
#include "index/grouping.cuh"

#include <algorithm>

namespace tsv::terms {

constexpr int kVector = 4;

enum OperandName { kA, kB, kC, kWinner, kMax, kSum, kOut, kSecondOut, kOperands };

// Where a column lies in each operand's first slice.
struct Column {
  char *of[kOperands];
};

struct Operand {
  char *data;
  int64_t row_bytes;  // from slice to slice
  int64_t last_bytes; // from element to element of the plan's last axis
  tsv_dtype dtype;    // TSV_NO_DTYPE if the operand is absent

  __host__ __device__ bool present() const { return dtype != TSV_NO_DTYPE; }
  __host__ __device__ bool is_half() const { return dtype == TSV_FLOAT16 || dtype == TSV_BFLOAT16; }
};

struct Terms {
  int64_t count;
  Indices a_index, other_index; // with no values if absent
  Operand of[kOperands];
  tsv_dtype dtype;
  tsv_formula formula;
  tsv_reduce reduce;
  Walk<kOperands> columns; // in map_terms, without the last axis if that is summed

  __device__ Column column(int64_t number) const {
    const Offsets<kOperands> offsets = columns.at(number);
    Column found;
#pragma unroll
    for (int name = 0; name < kOperands; ++name)
      found.of[name] = of[name].data + offsets[name];
    return found;
  }

  // `row` is not negative, and is multiplied as unsigned, which takes half the instructions.
  template <typename Index>
  __device__ char *at(OperandName name, const Column &column, Index row) const {
    const uint64_t slices = static_cast<std::make_unsigned_t<Index>>(row);
    return column.of[name] + static_cast<int64_t>(slices * of[name].row_bytes);
  }
};

inline bool adds_in_float(const Operand &operand) {
  return operand.is_half() || operand.dtype == TSV_FLOAT32;
}

// Whether positions and slices can be counted in 32 bits.
inline bool has_short_indices(const Terms &terms) {
  return std::max({terms.count, terms.a_index.size, terms.other_index.size}) <= INT32_MAX;
}

// All but `columns`.
Terms describe(const Call &call, const tsv_terms_plan &plan);

// Gives `terms` the plan's axes from 1 up to `end`, the plan's last one in steps of `vector`.
void cut_columns(Terms &terms, const tsv_terms_plan &plan, int end, int vector);

// Whether the shape and strides allow columns of `vector` elements, and whether the addresses do.
bool has_vector_strides(const Terms &terms, const tsv_terms_plan &plan, int vector);
bool has_vector_addresses(const Terms &terms, int vector);

inline bool allows_vectors(const Terms &terms, const tsv_terms_plan &plan, int vector) {
  return has_vector_strides(terms, plan, vector) && has_vector_addresses(terms, vector);
}

// How many of the columns lie closer together in that operand than its slices do.
int64_t inner_columns(const Terms &terms, OperandName name);

// Where `index` names a table's slices several times each, and they do not fit in L2 together: how
// many bytes of each to read in one sweep over the terms, so that they stay there. Otherwise 0.
int64_t slab_bytes(const Call &call, const Indices &index, const Operand &table,
                   int64_t slice_bytes);

// What an index selects: a slice, or else kNowhere or kBadPlace. An absent one selects `i`.
struct IndexReader {
  const Indices &indices;
  bool usable;

  __device__ explicit IndexReader(const Indices &given) : indices(given), usable(given.usable()) {}

  // Apart from `row`, so that other loads can be in flight too.
  template <typename Index, int Count>
  __device__ void load(const Index (&positions)[Count], int64_t (&values)[Count]) const {
    const auto load_as = [&](auto *given) {
#pragma unroll
      for (int k = 0; k < Count; ++k)
        values[k] =
            __ldg(given + static_cast<std::make_unsigned_t<Index>>(positions[k]) * indices.stride);
    };
    if (!indices.values.data) {
#pragma unroll
      for (int k = 0; k < Count; ++k)
        values[k] = positions[k];
    } else if (indices.values.wide) {
      load_as(static_cast<const int64_t *>(indices.values.data));
    } else {
      load_as(static_cast<const int32_t *>(indices.values.data));
    }
  }

  // Whether a value is its own row, as nearly all are.
  __device__ bool is_plain(int64_t value) const { return usable && within(value, indices.size); }

  __device__ int64_t row(int64_t value, int64_t i, bool reports = true) const {
    if (!usable) return kBadPlace;
    const int64_t found = indices.marked_place(value);
    if (found == kBadPlace && reports && !indices.header) indices.report(i);
    return found;
  }
};

// The caller's `index` in the order of a grouping's entries, each as IndexReader::row gives it.
// With `weights`, which need an axis below 2^31 and count as ones if absent, one float for each
// term is put into that order too: 0 for padding, and NaN for a bad index. So the kernels that
// follow stream both, and do not wait for a position, then an index, and only then a slice.
struct Sorted {
  Integers rows;
  float *weights;
};
tsv_status sort_by_entry(const Call &call, const Grouping &grouping, const Indices &index,
                         const Operand *weights, Sorted *sorted);

// map_terms with a summed axis.
tsv_status map_summed(const Call &call, Terms &terms, const tsv_terms_plan &plan);

// Stands for bool and every integer type, which are computed in 64 bits and share their kernels.
struct Integer {};

template <typename T>
using RealOf = std::conditional_t<std::is_same_v<T, Integer>, int64_t,
                                  std::conditional_t<std::is_same_v<T, double>, double, float>>;

template <typename T>
constexpr bool kHasVectors = std::is_same_v<RealOf<T>, float>;

template <typename F>
tsv_status with_term_type(tsv_dtype dtype, F f) {
  return dtype < TSV_FLOAT16 ? f(Tag<Integer>{}) : with_float(dtype, f);
}

} // namespace tsv::terms
