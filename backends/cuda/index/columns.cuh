// A slice of an indexed axis, cut into columns: the words that one thread moves.
#pragma once

#include "common/walk.cuh"
#include "index/threads.cuh"

#include <cstdlib>

namespace tsv {

// Complex types count.
inline bool is_float(tsv_dtype dtype) { return dtype >= TSV_FLOAT16; }

// The axes after axis 0 of a plan, and the N operands that have them.
template <int N>
struct Slices {
  int rank;
  const int64_t *shape;
  int width;
  const tsv_operand *operands[N];

  // In bytes; 0 for an immediate operand.
  Offsets<N> strides(int axis) const {
    Offsets<N> bytes = {};
    for (int i = 0; i < N; ++i)
      if (!operands[i]->immediate) bytes.of[i] = stride(*operands[i], axis) * width;
    return bytes;
  }

  bool dense() const {
    for (const tsv_operand *operand : operands)
      if (!operand->immediate && stride(*operand, rank - 1) != 1) return false;
    return true;
  }

  // The bytes that are consecutive in every operand.
  int64_t row_bytes() const { return dense() ? shape[rank - 1] * width : width; }

  // The widest word that every row is made of and aligned to.
  int widest_word() const {
    int64_t bits = kVectorBytes | row_bytes();
    for (int i = 0; i < N; ++i) {
      bits |= reinterpret_cast<intptr_t>(address(*operands[i]));
      for (int axis = 0; axis < rank - dense(); ++axis)
        bits |= strides(axis)[i];
    }
    return static_cast<int>(bits & -bits);
  }

  // The byte offsets of a slice's rows.
  Walk<N> lines() const {
    Walk<N> walk;
    for (int axis = 1; axis < rank - dense(); ++axis)
      walk.add(shape[axis], strides(axis));
    return walk;
  }

  // The byte offsets of its words.
  Walk<N> columns(int word) const {
    Walk<N> walk = lines();
    Offsets<N> step;
    for (int i = 0; i < N; ++i)
      step.of[i] = operands[i]->immediate ? 0 : word;
    walk.add(row_bytes() / word, step);
    return walk;
  }

  // How many columns lie closer together in `operand` than its slices do.
  int64_t inner_columns(const Walk<N> &walk, int operand) const {
    const int64_t slice_stride = std::abs(strides(0)[operand]);
    int64_t inner = 1;
    for (int axis = walk.rank - 1; axis >= 0; --axis) {
      if (slice_stride != 0 && std::abs(walk.axes[axis].strides[operand]) >= slice_stride) break;
      inner *= walk.axes[axis].extent.divisor;
    }
    return inner;
  }
};

struct Cell {
  int64_t row, column;
};

// Numbers the cells of a table slab by slab, a slab being some columns of every row. With slabs of
// the inner columns, consecutive threads get consecutive memory wherever the indexed axis stands.
// The last slab may overhang.
struct Slabs {
  Divider rows, width;
  int64_t cells;

  Slabs() = default;
  Slabs(int64_t row_count, int64_t columns, int64_t slab_width)
      : rows(row_count), width(slab_width),
        cells(row_count * ceil_div(columns, slab_width) * slab_width) {}

  __device__ Cell at(int64_t number) const {
    const int64_t line = width.wide(number), slab = rows.wide(line);
    return {line - slab * rows.divisor, number + (slab - line) * width.divisor};
  }
};

} // namespace tsv
