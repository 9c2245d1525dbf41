// Finding the lanes of a warp that hold the same number, which a stable sort ranks in lane order.
#pragma once

#include "common/call.cuh"

namespace tsv {

constexpr int kLaneBits = 5;
static_assert(kWarp == 1 << kLaneBits);

// The lanes whose `number` equals this one's. It has `bits` bits, which are at most MostBits.
template <int MostBits>
__device__ unsigned lanes_with_same(unsigned number, int bits = MostBits) {
  unsigned peers = kAllLanes;
#pragma unroll
  for (int bit = 0; bit < MostBits; ++bit) {
    if (bit % 3 == 0 && bit >= bits) break;
    // The compiler makes twice the instructions of the same in C++.
    unsigned agreeing;
    asm volatile("{ .reg .pred set;"
                 "  setp.ne.u32 set, %1, 0;"
                 "  vote.sync.ballot.b32 %0, set, 0xffffffff;"
                 "  @!set not.b32 %0, %0; }"
                 : "=r"(agreeing)
                 : "r"(number & 1u << bit));
    peers &= agreeing;
  }
  return peers;
}

// How many of `lanes` are below this one.
__device__ inline unsigned lower_lanes(unsigned lanes) {
  return __popc(lanes & ((1u << threadIdx.x % kWarp) - 1));
}

} // namespace tsv
