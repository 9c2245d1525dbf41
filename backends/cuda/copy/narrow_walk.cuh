// A Walk in 32 bits, for kernels that locate every vector or every element.
#pragma once

#include "common/walk.cuh"

namespace tsv {

// An offset is the number times the innermost stride, plus a correction for each time that an axis
// has started over, so no remainder is needed. Sums may wrap, and are right if the offset fits.
template <int K, int MaxRank = 30>
struct NarrowWalk {
  struct Axis {
    Divider extent;
    uint32_t corrections[K];
  };
  uint32_t count = 1;
  int rank = 0;
  uint32_t steps[K] = {};
  Axis axes[MaxRank]; // the innermost first

  // Appends an axis that runs slower than those before it.
  void add_outer(int64_t extent, Offsets<K> strides) {
    if (extent == 1) return;
    axes[rank].extent = Divider(extent);
    for (int k = 0; k < K; ++k) {
      (rank == 0 ? steps : axes[rank - 1].corrections)[k] += static_cast<uint32_t>(strides[k]);
      axes[rank].corrections[k] = static_cast<uint32_t>(-extent * strides[k]);
    }
    count *= static_cast<uint32_t>(extent);
    ++rank;
  }

  // Several numbers at once share the reading of the axes. Spends `numbers`.
  template <int U>
  __device__ void at(uint32_t (&numbers)[U], int32_t (&offsets)[U][K], int32_t base = 0) const {
#pragma unroll
    for (int i = 0; i < U * K; ++i)
      offsets[i / K][i % K] = base + numbers[i / K] * steps[i % K];
#pragma unroll 1
    for (int axis = 0; axis < rank - 1; ++axis) {
#pragma unroll
      for (int u = 0; u < U; ++u) {
        numbers[u] = axes[axis].extent.narrow(numbers[u]);
#pragma unroll
        for (int k = 0; k < K; ++k)
          offsets[u][k] += numbers[u] * axes[axis].corrections[k];
      }
    }
  }

  struct Place {
    int32_t of[1][K];
    __device__ int32_t operator[](int k) const { return of[0][k]; }
  };

  __device__ Place at(uint32_t number) const {
    uint32_t numbers[] = {number};
    Place place;
    at(numbers, place.of);
    return place;
  }
};

} // namespace tsv
