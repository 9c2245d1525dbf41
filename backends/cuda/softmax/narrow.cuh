// The narrow regime: a block moves many short rows as one run, and takes them apart in shared
// memory. How a row is added depends on nothing but its width and type.
#pragma once

#include "softmax/parts.cuh"

namespace tsv::softmax {

struct NarrowLayout {
  int block_rows;
  int lane_bits; // a row has 2^lane_bits threads
  Divider width;
  bool dense[kRowOperands];  // whether the operand's rows follow each other without a gap
  int offsets[kRowOperands]; // of the tiles in shared memory

  // Rows of an even width begin in the same few banks. So row r takes its elements in the order
  // i ^ twist(r), which a Batch's tree does not notice.
  int twist_shift, twist_mask;
  __device__ int twist(int row) const { return (row >> twist_shift & twist_mask) << lane_bits; }
};

// The rows of a block, and how they move between an operand and its tile.
template <typename Op>
struct RowBlock {
  const Op &op;
  const NarrowLayout &layout;
  int64_t first_row;
  int elements;

  template <typename T>
  __device__ T *tile(const T *operand, int which) const {
    return tile_like(shared_memory() + layout.offsets[which], operand + first_row * op.width);
  }

  template <typename T>
  __device__ void fetch_tile(const T *operand, int which) const {
    if (layout.dense[which]) {
      fetch_run(shared_memory() + layout.offsets[which], operand + first_row * op.width, 1,
                elements, crew());
      return;
    }
    T *to = tile(operand, which);
    fetch(
        elements, crew(), [&](int i) { return to + i; },
        [&](int i) { return operand + offset(i, which); });
  }

  __device__ void store_results() const {
    using Out = typename Op::Out;
    const Out *from = tile(op.out, kOut);
    Out *to = op.out + first_row * op.width;
    const Run<Out> run(to, layout.dense[kOut] ? 1 : 0, elements);
#pragma unroll 2
    for (int pack = run.first_pack(crew()); pack < run.packs; pack += blockDim.x)
      reinterpret_cast<uint4 *>(to + run.head)[pack] =
          reinterpret_cast<const uint4 *>(from + run.head)[pack];
#pragma unroll 1
    for (int i = threadIdx.x; i < run.loose; i += blockDim.x)
      op.out[offset(run.loose_column(i), kOut)] = from[run.loose_column(i)];
  }

private:
  __device__ Crew crew() const {
    return {static_cast<int>(threadIdx.x), static_cast<int>(blockDim.x)};
  }

  __device__ int64_t offset(int element, int which) const {
    const int row = layout.width.narrow(element);
    const int column = element - row * static_cast<int>(op.width);
    return op.rows.at(first_row + row)[which] + column * op.steps[which];
  }
};

// The thread's sums, over every lanes-th element of a row, N at a time.
template <typename Op, int N, typename In, typename Real>
__device__ auto sum_elements(const In *x, const uint8_t *mask, int width, Crew crew, int twist,
                             Scaling<Real> scaling) {
  typename Op::Sums sums;
#pragma unroll 1
  for (int first = crew.lane; first < width; first += N * crew.lanes) {
    Batch<Real, N> batch;
    int columns[N];
#pragma unroll
    for (int i = 0; i < N; ++i) {
      columns[i] = (first + i * crew.lanes) ^ twist;
      batch.of[i] = columns[i] < width ? widen(x[columns[i]]) : 0;
      if (columns[i] >= width) batch.left_out |= 1u << i;
    }
    if (mask) {
#pragma unroll
      for (int i = 0; i < N; ++i)
        if (columns[i] < width && mask[columns[i]]) batch.left_out |= 1u << i;
    }
    sums.absorb(batch, scaling);
  }
  return sums;
}

// The work on one row of the block's tiles, by each of the row's threads.
template <typename Op>
__device__ void narrow_row(const RowBlock<Op> &block, int block_row, Crew crew) {
  using Real = typename Op::Real;
  const Op &op = block.op;
  const int64_t number = block.first_row + block_row;
  const auto place = op.place(number, 0, crew.lane == 0);
  const int width = number == place.number ? static_cast<int>(op.width) : 0;
  const int start = block_row * width, twist = block.layout.twist(block_row);
  const auto *x = block.tile(op.x, kX) + start;
  const uint8_t *mask = op.mask ? block.tile(op.mask, kMask) + start : nullptr;
  const bool ignored = op.ignores(place.at);
  auto row = op.open(place);

  if constexpr (kHasSums<Op>) {
    const auto scaling = op.scaling(place.at);
    const int summed = ignored ? 0 : width;
    auto sums = op.width <= kSwappableBatch / 2
                    ? sum_elements<Op, kSwappableBatch / 2>(x, mask, summed, crew, twist, scaling)
                    : sum_elements<Op, kSwappableBatch>(x, mask, summed, crew, twist, scaling);
    if (crew.lanes > 1) sums.merge_lanes(1, crew.lanes, scaling);
    op.close(row, place, sums);
  }
  if constexpr (Op::kWrites) {
    const auto *y = block.tile(op.y, kY) + start;
    auto *out = block.tile(op.out, kOut) + start;
#pragma unroll 2
    for (int i = crew.lane; i < width; i += crew.lanes) {
      const int column = i ^ twist;
      const Real result =
          op.result(row, widen(x[column]), Op::kReadsY ? widen(y[column]) : 0, column);
      const bool left_out = ignored || (mask && mask[column]);
      out[column] = Arithmetic<typename Op::Out>::narrow(left_out ? Op::kLeftOut : result);
    }
  }
}

constexpr int kNarrowThreads = 128;

// A block owns consecutive rows. One thread or a few neighbours own a row, and then the next one.
template <typename Op>
__global__ void __launch_bounds__(kNarrowThreads, 8)
    narrow_rows(const __grid_constant__ Op op, const __grid_constant__ NarrowLayout layout) {
  const int64_t first_row = int64_t{blockIdx.x} * layout.block_rows;
  const int rows = static_cast<int>(min(op.rows.count - first_row, int64_t{layout.block_rows}));
  const RowBlock<Op> block = {op, layout, first_row, rows * static_cast<int>(op.width)};
  block.fetch_tile(op.x, kX);
  if constexpr (Op::kReadsY) block.fetch_tile(op.y, kY);
  if (op.mask) block.fetch_tile(op.mask, kMask);
  await_tiles(kNarrowThreads);

  const int lanes = 1 << layout.lane_bits;
  const Crew crew = {static_cast<int>(threadIdx.x) & (lanes - 1), lanes};
#pragma unroll 1
  for (int first = 0; first < rows; first += kNarrowThreads >> layout.lane_bits)
    narrow_row(block, first + (threadIdx.x >> layout.lane_bits), crew);
  if constexpr (Op::kWrites) {
    __syncthreads();
    block.store_results();
  }
}

template <typename Op>
bool is_dense(const Op &op, int operand) {
  int64_t span = op.width;
  for (int axis = op.rows.rank - 1; axis >= 0; --axis) {
    if (op.rows.axes[axis].strides[operand] != span) return false;
    span *= op.rows.axes[axis].extent.divisor;
  }
  return op.width == 1 || op.steps[operand] == 1;
}

constexpr int kElementsPerLane = 24;
constexpr int kNarrowTileBytes = 8 << 10;

template <typename Op>
tsv_status launch_narrow(const Call &call, const Op &op) {
  constexpr int kInBytes = sizeof(typename Op::In), kBankBytes = 128;
  const int width = std::max(static_cast<int>(op.width), 1);
  const int lanes = power_of_two_at_least(ceil_div(width, kElementsPerLane));
  const int rows_at_once = kNarrowThreads / lanes;
  const int64_t to_fill_device =
      ceil_div(op.rows.count, rows_at_once * call.device.multiprocessors * 8);
  const int64_t to_fill_tile = ceil_div(kNarrowTileBytes, rows_at_once * width * kInBytes);

  NarrowLayout layout = {};
  layout.block_rows = rows_at_once * static_cast<int>(std::min(to_fill_device, to_fill_tile));
  layout.lane_bits = __builtin_ctz(lanes);
  layout.width = Divider(width);
  if (kInBytes < 8) { // a float64 sum keeps the payload of whichever NaN comes first
    const int even_part = width & -width;
    layout.twist_shift = __builtin_ctz(std::max(kBankBytes / (even_part * kInBytes), 1));
    layout.twist_mask = std::clamp(even_part / lanes, 1, kSwappableBatch) - 1;
  }

  const size_t element_bytes[] = {kInBytes, Op::kReadsY ? kInBytes : 0, op.mask ? 1u : 0u,
                                  Op::kWrites ? sizeof(typename Op::Out) : 0};
  size_t shared_bytes = 0;
  for (int operand = 0; operand < kRowOperands; ++operand) {
    layout.dense[operand] = is_dense(op, operand);
    layout.offsets[operand] = static_cast<int>(shared_bytes);
    shared_bytes += tile_bytes(layout.block_rows * width, element_bytes[operand]);
  }
  const int64_t blocks = ceil_div(op.rows.count, layout.block_rows);
  TSV_TRY(check_grid(call, blocks));
  return call.launch(narrow_rows<Op>, {blocks, kNarrowThreads, shared_bytes}, op, layout);
}

} // namespace tsv::softmax
