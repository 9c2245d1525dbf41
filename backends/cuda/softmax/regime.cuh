// Picks the regime for an operation of the softmax family.
#pragma once

#include "softmax/across.cuh"
#include "softmax/narrow.cuh"
#include "softmax/streamed.cuh"
#include "softmax/wide.cuh"

#include <cstdlib>

namespace tsv::softmax {

// Whether neighbouring rows are closer in memory than a row's own elements. That never holds at
// unit stride, so there the width and the type alone pick the regime, and with it the bits.
template <typename Op>
bool rows_interleave(const Op &op) {
  if (op.rows.rank == 0 || op.width <= 1) return false;
  const auto closer = [&](int operand) {
    const int64_t between = std::abs(op.between_rows(operand));
    return between != 0 && between < std::abs(op.steps[operand]);
  };
  return closer(Op::kWrites ? kOut : kX);
}

constexpr int kStreamedBytes = 8 << 10;
constexpr int kNarrowBytes = 128;
constexpr int kRaggedNarrowWidth = 96;

template <typename Op>
tsv_status launch(const Call &call, const Op &op) {
  const int64_t row_bytes = op.width * sizeof(typename Op::In);
  const bool whole_vectors = row_bytes % kVectorBytes == 0;
  if (rows_interleave(op)) return launch_across(call, op);
  if (whole_vectors ? row_bytes < kNarrowBytes : op.width < kRaggedNarrowWidth)
    return launch_narrow(call, op);
  if constexpr (!Op::kWrites)
    if (row_bytes >= kStreamedBytes && op.steps[kX] == 1 && (!op.mask || op.steps[kMask] == 1))
      return launch_streamed(call, op);
  return launch_wide(call, op);
}

} // namespace tsv::softmax
