// A gather from a table that is far larger than L2, and read many times over.
//
// A block owns a span of the indices and takes them by rising place. All blocks thus sweep the
// table together, and it comes from memory once. Neighbouring rows of the output are then written
// long apart, which pays only if each is a whole number of cache lines.
#pragma once

#include "common/block_scan.cuh"
#include "index/gather.cuh"

#include <algorithm>

namespace tsv::gathering {

constexpr int kSweepThreads = 512;
constexpr int kSweepIndices = 16384; // the most that a block reorders
constexpr int kLeastSweepIndices = 64;
constexpr int kSweepBlocks = 2; // for each multiprocessor
constexpr int kSweepIndexBytes = sizeof(uint32_t) + sizeof(uint16_t);

// Reads the places of the `count` indices from `first` on, and lists their positions roughly by
// rising place: in any order within each range. Where they crowd into one range, as sorted ones
// do, L2 serves them as they are. Each index is read only once, so the list is whole even if
// another stream changes one.
__device__ inline void order_roughly(const Indices &indices, int64_t first, int count, int shift,
                                     uint32_t *places, uint16_t *positions) {
  __shared__ unsigned cursors[kSweepThreads];
  const bool usable = indices.usable();
  const auto cursor = [&](uint32_t place) { return &cursors[(place >> shift) % kSweepThreads]; };
  cursors[threadIdx.x] = 0;
  __syncthreads();
  int next = threadIdx.x;
  in_batches<8>(
      ceil_div(count - next, kSweepThreads),
      [&](int64_t k) { return indices.value(first + threadIdx.x + k * kSweepThreads); },
      [&](int64_t value) {
        const uint32_t place =
            static_cast<uint32_t>(usable ? checked_mark(indices, first + next, value) : kBadPlace);
        atomicAdd(cursor(place), 1);
        places[next] = place;
        next += kSweepThreads;
      });
  __syncthreads();
  const bool crowded = __syncthreads_or(cursors[threadIdx.x] > count / 4 + 8);
  cursors[threadIdx.x] = sum_over_block(cursors[threadIdx.x]).before;
  __syncthreads();
  for (int i = threadIdx.x; i < count; i += kSweepThreads)
    positions[crowded ? i : atomicAdd(cursor(places[i]), 1)] = static_cast<uint16_t>(i);
  __syncthreads();
}

// A thread owns every few vectors of the block's rows.
template <typename Transform>
__global__ void __launch_bounds__(kSweepThreads, kSweepBlocks)
    gather_sweeping(const __grid_constant__ Gather gather, int span, int shift,
                    Transform transform) {
  extern __shared__ uint4 memory[];
  uint32_t *places = reinterpret_cast<uint32_t *>(memory);
  uint16_t *positions = reinterpret_cast<uint16_t *>(places + span);
  const int64_t first = static_cast<int64_t>(blockIdx.x) * span;
  const int count = static_cast<int>(min(int64_t{span}, gather.indices.count - first));
  order_roughly(gather.indices, first, count, shift, places, positions);

  struct Move {
    uint4 vector;
    unsigned position, column;
  };
  const Divider &columns = gather.columns.axes[0].extent;
  const unsigned width = static_cast<unsigned>(columns.divisor);
  char *out = gather.out + first * gather.slice_strides[kOut];
  in_batches<4>(
      ceil_div(count * static_cast<int>(width) - static_cast<int>(threadIdx.x), kSweepThreads),
      [&](int64_t k) {
        const unsigned cell = threadIdx.x + static_cast<unsigned>(k) * kSweepThreads;
        const unsigned entry = columns.narrow(cell), column = cell - entry * width;
        const uint32_t position = positions[entry], place = places[position];
        const uint4 *row =
            reinterpret_cast<const uint4 *>(gather.x + place * gather.slice_strides[kX]);
        const bool bad = place == static_cast<uint32_t>(kBadPlace);
        return Move{is_place(place) ? __ldg(row + column) : gather.missing<uint4>(bad), position,
                    column};
      },
      [&](const Move &move) {
        uint4 *row = reinterpret_cast<uint4 *>(out + move.position * gather.slice_strides[kOut]);
        __stcs(row + move.column, transform(move.vector, is_place(places[move.position])));
      });
}

inline bool suits_sweeping(const Call &call, const Gather &gather) {
  const int64_t size = gather.indices.size, count = gather.indices.count;
  const int64_t blocks = kSweepBlocks * call.device.multiprocessors, row_bytes = gather.row_bytes();
  return gather.has_rows() && row_bytes % kLineBytes == 0 &&
         row_bytes <= INT32_MAX / kSweepIndices && size < UINT32_MAX &&
         !has_wide_slabs(call, gather) && size * row_bytes > call.device.l2_bytes / 4 &&
         std::min(count, blocks * kSweepIndices) >= 2 * size &&
         count >= blocks * kLeastSweepIndices &&
         call.device.shared_bytes >
             kSweepBlocks * (kSweepIndices * kSweepIndexBytes + 4 * kReservedSharedBytes);
}

template <typename Transform>
tsv_status launch_sweeping(const Call &call, const Gather &gather, Transform transform) {
  const int64_t count = gather.indices.count, resident = kSweepBlocks * call.device.multiprocessors;
  const int64_t span = ceil_div(count, ceil_div(count, resident * kSweepIndices) * resident);
  const int shift = bits_for(ceil_div(gather.indices.size, kSweepThreads));
  return call.launch(
      gather_sweeping<Transform>,
      {ceil_div(count, span), kSweepThreads, static_cast<size_t>(span) * kSweepIndexBytes}, gather,
      static_cast<int>(span), shift, transform);
}

} // namespace tsv::gathering
