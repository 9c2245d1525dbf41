// The across regime, for an axis that is not the fastest in memory: a warp's lanes take
// neighbouring rows, whose elements lie side by side.
#pragma once

#include "softmax/parts.cuh"

namespace tsv::softmax {

struct AcrossLayout {
  int block_rows; // a power of two; the tile is [column][block_rows]
  int team_rows;  // how many of them the block's threads cover at once
  bool vectors;   // whether each 16 bytes of the tile are an aligned vector of `x`
  int board_offset;
};

// Starts to copy the block's tile, in units of N neighbouring rows.
template <int N, typename Op>
__device__ void fetch_across(const Op &op, const Share &share, int block_rows) {
  using Unit = Pack<typename Op::In, N>;
  const int units = block_rows / N, side_by_side = min(units, static_cast<int>(blockDim.x));
  const int bits = __ffs(side_by_side) - 1;
  const Crew crew = {static_cast<int>(threadIdx.x >> bits), static_cast<int>(blockDim.x >> bits)};
#pragma unroll 1
  for (int unit = threadIdx.x & (side_by_side - 1); unit < units; unit += side_by_side) {
    const int64_t number = share.group * block_rows + unit * N;
    if (number >= op.rows.count) return;
    const auto *x = op.x + op.start(op.place(number, share.first, false), kX);
    Unit *tile = reinterpret_cast<Unit *>(shared_memory()) + unit;
    fetch<sizeof(Unit) < 4 ? 8 : 4>(
        share.length, crew, [&](int column) { return tile + column * units; },
        [&](int column) { return reinterpret_cast<const Unit *>(x + column * op.steps[kX]); });
  }
}

// A thread's elements of a row: `count` of them, at every `spacing`-th column from `first`.
template <typename Op>
struct Comb {
  using In = typename Op::In;
  using Real = typename Op::Real;
  static constexpr int kN = 8;

  const Op &op;
  const typename Op::Place &place;
  int first, spacing, count;
  const In *tile;
  int tile_step;

  __device__ auto sums(Scaling<Real> scaling) const {
    typename Op::Sums total;
#pragma unroll 1
    for (int i = 0; i < count; i += kN)
      total.absorb(read(i), scaling);
    return total;
  }

  __device__ void write(const typename Op::Row &row, bool ignored) const {
    const In *y = op.y + start(kY);
    auto *out = op.out + start(kOut);
#pragma unroll 1
    for (int i = 0; i < count; i += kN) {
      In ys[kN] = {};
#pragma unroll
      for (int k = 0; k < kN; ++k, y += step(kY))
        if (Op::kReadsY && i + k < count) ys[k] = *y;
      Batch<Real, kN> batch = read(i);
#pragma unroll
      for (int k = 0; k < kN; ++k)
        batch.of[k] = op.result(row, batch.of[k], widen(ys[k]), first + (i + k) * spacing);
      if (ignored) batch.left_out = batch.kAll;
      batch.replace_left_out(Op::kLeftOut);
#pragma unroll
      for (int k = 0; k < kN; ++k, out += step(kOut))
        if (i + k < count) *out = Arithmetic<typename Op::Out>::narrow(batch.of[k]);
    }
  }

private:
  __device__ int64_t start(int operand) const {
    return op.start(place, operand) + first * op.steps[operand];
  }
  __device__ int64_t step(int operand) const { return spacing * op.steps[operand]; }

  __device__ Batch<Real, kN> read(int i) const {
    Batch<Real, kN> batch;
    batch.left_out = batch.kAll & batch.kAll << min(count - i, kN);
#pragma unroll
    for (int k = 0; k < kN; ++k)
      batch.of[k] = i + k < count ? widen(tile[(i + k) * tile_step]) : 0;
    if (!op.mask) return batch;
    const uint8_t *mask = op.mask + start(kMask) + i * step(kMask);
#pragma unroll
    for (int k = 0; k < kN; ++k, mask += step(kMask))
      batch.left_out |= (i + k < count && *mask) << k;
    return batch;
  }
};

// A block owns one part of some neighbouring rows. Thread t owns a comb of row t % team_rows; if
// the rows are short it owns the whole row, and goes on to others.
template <typename Op>
__global__ void __launch_bounds__(kMaxThreads, 2)
    across_rows(const __grid_constant__ Op op, const Cut<Op> parts, const AcrossLayout layout) {
  using In = typename Op::In;
  const Share share = take_share(op, parts);
  if (layout.vectors)
    fetch_across<kPerVector<In>>(op, share, layout.block_rows);
  else
    fetch_across<1>(op, share, layout.block_rows);
  await_tiles(kMaxThreads);

  const Team team = {static_cast<int>(blockDim.x), layout.team_rows};
  const int row_bits = __ffs(team.rows) - 1;
  const int first = threadIdx.x >> row_bits, spacing = team.threads >> row_bits;
  const int count = (share.length - first + spacing - 1) >> (__ffs(spacing) - 1);
#pragma unroll 1
  for (int block_row = threadIdx.x & (team.rows - 1); block_row < layout.block_rows;
       block_row += team.rows) {
    const int64_t number = share.group * layout.block_rows + block_row;
    const auto place = op.place(number, share.first, first == 0);
    const bool ignored = op.ignores(place.at);
    const In *tile =
        reinterpret_cast<In *>(shared_memory()) + first * layout.block_rows + block_row;
    const Comb<Op> comb = {op,
                           place,
                           first,
                           spacing,
                           number == place.number ? count : 0,
                           tile,
                           spacing * layout.block_rows};
    auto row = op.open(place);
    const bool closed = settle(op, row, place, parts, share.part, team,
                               shared_memory() + layout.board_offset, [&](auto scaling) {
                                 if constexpr (kHasSums<Op>)
                                   return ignored ? typename Op::Sums{} : comb.sums(scaling);
                               });
    if constexpr (Op::kWrites)
      if (closed) comb.write(row, ignored);
  }
}

template <typename Op>
bool has_vectors_across(const Op &op) {
  constexpr int kN = kPerVector<typename Op::In>;
  if (op.rows.rank == 0) return false;
  const auto &fastest = op.rows.axes[op.rows.rank - 1];
  int64_t multiples = fastest.extent.divisor | op.steps[kX];
  for (int axis = 0; axis < op.rows.rank - 1; ++axis)
    multiples |= op.rows.axes[axis].strides[kX];
  return fastest.strides[kX] == 1 && multiples % kN == 0 &&
         reinterpret_cast<uintptr_t>(op.x) % kVectorBytes == 0;
}

constexpr int kAcrossThreads = 256;
constexpr int kLineBytes = 128;
constexpr int kSectorBytes = 32;
constexpr int kAcrossTileBytes = 64 << 10;
constexpr int kShortTileBytes = 16 << 10;

// Rows that are side by side in a tile should fill a cache line. Long ones make do with a sector,
// if that lets them be read only once.
template <typename Op>
tsv_status launch_across(const Call &call, const Op &op) {
  constexpr int kBytes = sizeof(typename Op::In);
  const int64_t row_bytes = op.width * kBytes, all_rows = power_of_two_at_least(op.rows.count);
  const auto rows_in = [&](int64_t bytes) {
    return power_of_two_at_least(bytes / row_bytes + 1) / 2;
  };
  const int64_t line_rows = std::min<int64_t>(kLineBytes / kBytes, all_rows);
  const int64_t limit = cluster_limit(call.device);
  const int64_t held_rows = rows_in(limit * kAcrossTileBytes);
  const bool held = kHasSums<Op> && held_rows >= std::min<int64_t>(kSectorBytes / kBytes, all_rows);

  int64_t rows = std::max(rows_in(kUsualTileBytes), line_rows);
  if (rows > kAcrossThreads) rows = std::max<int64_t>(rows_in(kShortTileBytes), kAcrossThreads);
  rows = std::min({rows, all_rows, held ? held_rows : rows});
  const int64_t usual = ceil_div(rows * row_bytes, kUsualTileBytes);
  const auto parts = cut_into<Op>(op.width, held ? std::min(usual, limit) : usual, 1,
                                  held || !kHasSums<Op> ? Pass::kSingle : Pass::kSums);

  const int bytes = tile_bytes(rows * parts.length, kBytes);
  const int threads = bytes > kUsualTileBytes * 3 / 2 ? 2 * kAcrossThreads : kAcrossThreads;
  const Team team = {threads, std::min(static_cast<int>(rows), threads)};
  const AcrossLayout layout = {static_cast<int>(rows), team.rows,
                               rows * kBytes >= kVectorBytes && has_vectors_across(op), bytes};
  return launch_parts(call, across_rows<Op>,
                      {ceil_div(op.rows.count, rows), threads, bytes + team.board_bytes(parts)}, op,
                      parts, layout);
}

} // namespace tsv::softmax
