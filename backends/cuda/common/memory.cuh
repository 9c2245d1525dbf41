// The units in which device memory moves.
#pragma once

#include <cuda_runtime.h>

namespace tsv {

constexpr int kVectorBytes = 16;
// To write part of a sector is several times as slow as to write it all.
constexpr int kSectorBytes = 32;

template <typename T>
constexpr int kPerVector = kVectorBytes / sizeof(T);

__device__ inline void prefetch(const void *address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

} // namespace tsv
