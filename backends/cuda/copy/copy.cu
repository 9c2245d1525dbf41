// Strided copy and fill.
#include "common/element.cuh"
#include "common/walk.cuh"
#include "kernels.cuh"

#include <cstring>

namespace tsv {
namespace {

constexpr int kThreads = 256;

// A thread owns one element at a time.
template <typename T>
__global__ void copy_elements(const __grid_constant__ Walk<2> walk, const T *source, T immediate,
                              T *out) {
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < walk.count; i += step) {
    const Offsets<2> at = walk.at(i);
    out[at[1]] = source ? source[at[0]] : immediate;
  }
}

} // namespace

tsv_status copy(const Call &call, const tsv_copy_plan &plan) {
  const auto walk = walk_axes(plan.shape, 0, plan.rank, plan.source, plan.out);
  const uintptr_t addresses = reinterpret_cast<uintptr_t>(address(plan.source)) |
                              reinterpret_cast<uintptr_t>(address(plan.out));
  return with_word(plan.width, addresses, [&](auto tag) {
    using T = typename decltype(tag)::type;
    T immediate = {};
    if (plan.source.immediate) std::memcpy(&immediate, plan.source.immediate, sizeof immediate);
    return call.launch(copy_elements<T>, {ceil_div(walk.count, kThreads), kThreads}, walk,
                       address<const T>(plan.source), immediate, address<T>(plan.out));
  });
}

} // namespace tsv
