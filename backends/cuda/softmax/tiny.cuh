// The tiny regime, for rows of a few elements: a thread holds whole rows in registers, and needs
// neither shared memory nor its neighbours.
#pragma once

#include "softmax/parts.cuh"

namespace tsv::softmax {

constexpr int kTinyThreads = 128;
constexpr int kTinyRowsPerThread = 4;

// Calls f(std::integral_constant<int, N>) with a batch size that wastes little on `count` values.
template <typename F>
__device__ auto with_batch_for(int64_t count, F f) {
  if (count <= 2) return f(std::integral_constant<int, 2>{});
  if (count <= 4) return f(std::integral_constant<int, 4>{});
  return f(std::integral_constant<int, kSwappableBatch>{});
}

// A row of at most N elements.
template <typename Op, int N>
struct TinyRow {
  typename Op::Place place;
  int width; // 0 beyond the last row
  typename Op::In x[N], y[N];
  uint8_t mask[N];

  __device__ void load(const Op &op, int64_t number) {
    place = op.place(number, 0, true);
    width = place.leads ? static_cast<int>(op.width) : 0;
    load_operand(x, op.x + place.at[kX], op.steps[kX]);
    if (Op::kReadsY) load_operand(y, op.y + place.at[kY], op.steps[kY]);
    if (op.mask) load_operand(mask, op.mask + place.at[kMask], op.steps[kMask]);
  }

  __device__ void finish(const Op &op) const {
    Batch<typename Op::Real, N> batch;
    batch.keep_first(width);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      batch.of[i] = widen(x[i]);
      if (op.mask && mask[i]) batch.left_out |= 1u << i;
    }
    auto state = op.open(place);
    if constexpr (kHasSums<Op>) {
      typename Op::Sums sums;
      if (!op.ignores(place.at)) sums.absorb(batch, op.scaling(place.at));
      op.close(state, place, sums);
    }
    if constexpr (Op::kWrites) {
#pragma unroll
      for (int i = 0; i < N; ++i)
        batch.of[i] = op.result(state, batch.of[i], Op::kReadsY ? widen(y[i]) : 0, i);
      if (op.mask) batch.replace_left_out(Op::kLeftOut);
      auto *out = op.out + place.at[kOut];
#pragma unroll
      for (int i = 0; i < N; ++i, out += op.steps[kOut])
        if (i < width) *out = Arithmetic<typename Op::Out>::narrow(batch.of[i]);
    }
  }

private:
  template <typename T>
  __device__ void load_operand(T (&to)[N], const T *from, int64_t step) const {
#pragma unroll
    for (int i = 0; i < N; ++i, from += step)
      to[i] = i < width ? *from : T{};
  }
};

// A block owns consecutive rows, and a thread every kTinyThreads-th of them. The shorter they are,
// the more it loads at once, unless a row's many operands would crowd its registers.
template <typename Op>
__global__ void __launch_bounds__(kTinyThreads, resident_blocks<Op>(kTinyThreads))
    tiny_rows(const __grid_constant__ Op op) {
  const int64_t first = int64_t{blockIdx.x} * (kTinyThreads * kTinyRowsPerThread) + threadIdx.x;
  with_batch_for(op.width, [&](auto n) {
    constexpr bool kFewOperands = std::is_same_v<typename Op::Place, RowPlace<kRowOperands>>;
    constexpr int kAtOnce = kFewOperands ? kSwappableBatch / n() : 1;
#pragma unroll 1
    for (int done = 0; done < kTinyRowsPerThread; done += kAtOnce) {
      TinyRow<Op, n()> rows[kAtOnce];
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k)
        rows[k].load(op, first + (done + k) * kTinyThreads);
#pragma unroll
      for (int k = 0; k < kAtOnce; ++k)
        rows[k].finish(op);
    }
  });
}

template <typename Op>
tsv_status launch_tiny(const Call &call, const Op &op) {
  const int64_t blocks = ceil_div(op.rows.count, kTinyThreads * kTinyRowsPerThread);
  TSV_TRY(check_grid(call, blocks));
  return call.launch(tiny_rows<Op>, {blocks, kTinyThreads}, op);
}

} // namespace tsv::softmax
