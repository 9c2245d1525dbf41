// The across regime, for an axis that is not the fastest in memory: a warp's lanes take
// neighbouring rows, whose elements lie side by side.
#pragma once

#include "softmax/parts.cuh"

namespace tsv::softmax {

struct AcrossLayout {
  int block_rows; // a power of two; the tile is [column][block_rows]
  bool packed;    // whether kPackedRows neighbours lie in one aligned pack of each operand
  int states_offset, board_offset; // in shared memory, after the tile
};

template <typename In>
constexpr int kPackedRows = std::min(4, kPerVector<In>);

// The block's threads, laid over `units` rows or packs of rows and then along them. A thread owns
// every crew.lanes-th column of every side_by_side-th unit.
struct Spread {
  int side_by_side, first_unit;
  Crew crew;

  __device__ explicit Spread(int units)
      : side_by_side(min(units, static_cast<int>(blockDim.x))),
        first_unit(threadIdx.x & (side_by_side - 1)),
        crew{static_cast<int>(threadIdx.x >> bits_of(side_by_side)),
             static_cast<int>(blockDim.x >> bits_of(side_by_side))} {}
};

// The block's part of its rows, which it moves in packs of N rows.
template <typename Op>
struct Strip {
  using In = typename Op::In;
  using Out = typename Op::Out;
  using Real = typename Op::Real;
  using Row = typename Op::Row;

  const Op &op;
  Share share;
  int rows;
  In *tile;
  Row *states;

  template <int N>
  __device__ void fetch_tile() const {
    each_pack<N>([&](int row, const typename Op::Place &place, Crew crew) {
      const In *x = op.x + op.start(place, kX);
      fetch<N * sizeof(In) < 4 ? 8 : 4>(
          share.length, crew,
          [&](int column) { return reinterpret_cast<Packed<In, N> *>(tile + column * rows + row); },
          [&](int column) {
            return reinterpret_cast<const Packed<In, N> *>(x + column * op.steps[kX]);
          });
    });
  }

  // The thread's sums, over every lanes-th column of one row.
  template <int N>
  __device__ auto sums(int row, const typename Op::Place &place, Crew crew,
                       Scaling<Real> scaling) const {
    const int count = (share.length - crew.lane + crew.lanes - 1) >> bits_of(crew.lanes);
    const int step = crew.lanes * rows;
    const In *x = tile + crew.lane * rows + row;
    typename Op::Sums total;
#pragma unroll 1
    for (int first = 0; first < count; first += N, x += N * step) {
      Batch<Real, N> batch;
      batch.keep_first(count - first);
#pragma unroll
      for (int i = 0; i < N; ++i)
        batch.of[i] = widen(x[first + i < count ? i * step : 0]);
      if (op.mask)
        batch.left_out |= masked<N>(place, crew.lane + first * crew.lanes,
                                    crew.lanes * op.steps[kMask], count - first);
      total.absorb(batch, scaling);
    }
    return total;
  }

  template <int N>
  __device__ void write() const {
    constexpr int kInFlight = !Op::kReadsY ? 1 : N == 1 ? 8 : 4;
    each_pack<N>([&](int row, const typename Op::Place &place, Crew crew) {
      Row own[N];
#pragma unroll
      for (int i = 0; i < N; ++i)
        own[i] = states[row + i];
      const In *y = op.y + op.start(place, kY) + crew.lane * op.steps[kY];
      Out *out = op.out + op.start(place, kOut) + crew.lane * op.steps[kOut];
#pragma unroll 1
      for (int first = crew.lane; first < share.length; first += kInFlight * crew.lanes) {
        Packed<In, N> ys[kInFlight] = {};
#pragma unroll
        for (int k = 0; k < kInFlight; ++k, y += crew.lanes * op.steps[kY])
          if (Op::kReadsY && first + k * crew.lanes < share.length)
            ys[k] = load_with_line(reinterpret_cast<const Packed<In, N> *>(y));
#pragma unroll
        for (int k = 0; k < kInFlight; ++k, out += crew.lanes * op.steps[kOut])
          if (first + k * crew.lanes < share.length)
            *reinterpret_cast<Packed<Out, N> *>(out) =
                results(own, place, row, first + k * crew.lanes, ys[k]);
      }
    });
  }

private:
  template <int N, typename F>
  __device__ void each_pack(F f) const {
    const Spread spread(rows / N);
    const int end = static_cast<int>(min(op.rows.count - share.group * rows, int64_t{rows}));
#pragma unroll 1
    for (int row = spread.first_unit * N; row < end; row += spread.side_by_side * N)
      f(row, op.place(share.group * rows + row, share.first, false), spread.crew);
  }

  // A bit for each of at most `count` places of the mask, `step` apart from a row's `column`.
  template <int N>
  __device__ unsigned masked(const typename Op::Place &place, int column, int64_t step,
                             int count) const {
    const uint8_t *mask = op.mask + op.start(place, kMask) + column * op.steps[kMask];
    uint8_t bytes[N];
#pragma unroll
    for (int i = 0; i < N; ++i, mask += step)
      bytes[i] = i < count ? *mask : 0;
    unsigned bits = 0;
#pragma unroll
    for (int i = 0; i < N; ++i)
      bits |= (bytes[i] != 0) << i;
    return bits;
  }

  template <int N>
  __device__ Packed<Out, N> results(const Row (&own)[N], const typename Op::Place &place, int row,
                                    int column, Packed<In, N> ys) const {
    const auto xs = *reinterpret_cast<const Packed<In, N> *>(tile + column * rows + row);
    Batch<Real, N> batch;
#pragma unroll
    for (int i = 0; i < N; ++i)
      batch.of[i] = op.result(own[i], xs.widened(i), ys.widened(i), column);
    if (op.mask) batch.left_out = masked<N>(place, column, N > 1 ? op.between_rows(kMask) : 0, N);
    batch.replace_left_out(Op::kLeftOut);
    return Packed<Out, N>::narrowed(batch.of);
  }
};

// A block owns one part of some neighbouring rows. A thread sums columns of one row, or several
// short rows whole. It then writes columns of a pack of rows, with their states from shared memory.
template <typename Op>
__global__ void __launch_bounds__(kMaxThreads, resident_blocks<Op>(kMaxThreads))
    across_rows(const __grid_constant__ Op op, const Cut<Op> parts, const AcrossLayout layout) {
  constexpr int kN = kPackedRows<typename Op::In>;
  const Share share = take_share(op, parts);
  const Strip<Op> strip = {
      op, share, layout.block_rows, reinterpret_cast<typename Op::In *>(shared_memory()),
      reinterpret_cast<typename Op::Row *>(shared_memory() + layout.states_offset)};
  if (layout.packed)
    strip.template fetch_tile<kN>();
  else
    strip.template fetch_tile<1>();
  await_tiles(kMaxThreads);

  const Spread spread(strip.rows);
  const Team team = {static_cast<int>(blockDim.x), spread.side_by_side};
#pragma unroll 1
  for (int row = spread.first_unit; row < strip.rows; row += team.rows) {
    const auto place = op.place(share.group * strip.rows + row, share.first, spread.crew.lane == 0);
    auto state = op.open(place);
    settle(op, state, place, parts, share.part, team, shared_memory() + layout.board_offset,
           [&](auto scaling) {
             if constexpr (kHasSums<Op>)
               return op.ignores(place.at)
                          ? typename Op::Sums{}
                          : with_batch_for(share.length, [&](auto n) {
                              return strip.template sums<n()>(row, place, spread.crew, scaling);
                            });
           });
    if (Op::kWrites && place.leads) strip.states[row] = state;
  }
  if constexpr (Op::kWrites) {
    if (parts.pass == Pass::kSums) return;
    __syncthreads();
    if (layout.packed)
      strip.template write<kN>();
    else
      strip.template write<1>();
  }
}

// Whether each N neighbouring rows of an operand lie in aligned packs.
template <int N, typename Op, typename T>
bool packs_across(const Op &op, const T *operand, int which) {
  const int fastest = op.rows.rank - 1;
  int64_t multiples = op.rows.axes[fastest].extent.divisor | op.steps[which];
  for (int axis = 0; axis < fastest; ++axis)
    multiples |= op.rows.axes[axis].strides[which];
  return !operand || (op.between_rows(which) == 1 && multiples % N == 0 &&
                      reinterpret_cast<uintptr_t>(operand) % (N * sizeof(T)) == 0);
}

constexpr int kAcrossThreads = 256;
constexpr int kSectorBytes = 32;
constexpr int kStripBytes = 256;
constexpr int kDoubleThreadsBytes = 100000;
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
  const int64_t line_rows = std::min<int64_t>(kStripBytes / kBytes, all_rows);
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
  const int threads = bytes > kDoubleThreadsBytes ? 2 * kAcrossThreads : kAcrossThreads;
  const Team team = {threads, std::min(static_cast<int>(rows), threads)};
  constexpr int kN = kPackedRows<typename Op::In>;
  const bool packed = rows >= kN && packs_across<kN>(op, op.x, kX) &&
                      packs_across<kN>(op, op.y, kY) && packs_across<kN>(op, op.out, kOut);
  const AcrossLayout layout = {static_cast<int>(rows), packed, bytes,
                               bytes +
                                   tile_bytes(Op::kWrites ? rows : 0, sizeof(typename Op::Row))};
  return launch_parts(
      call, across_rows<Op>,
      {ceil_div(op.rows.count, rows), threads, layout.board_offset + team.board_bytes(parts)}, op,
      parts, layout);
}

} // namespace tsv::softmax
