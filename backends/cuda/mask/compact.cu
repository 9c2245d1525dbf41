// Packs the selected elements.
#include "kernels.cuh"
#include "mask/selection.cuh"

namespace tsv {
namespace {

constexpr int kPaddingPerThread = 16;
constexpr int kPaddingBlocksPerMultiprocessor = 8;

struct Compaction {
  Operand x, padding;
  char *packed;
  int64_t packed_step;
  int padding_blocks;
  FaultSink faults;
  Selection selection;
};

// A warp's selected places, counted from its first. A gap after every 64 keeps the lanes of a full
// mask in different banks.
struct PlaceList {
  uint16_t entries[kWarp * kMostLanePlaces / 64 * 66];
  __device__ uint16_t &operator[](uint32_t i) { return entries[i + i / 64 * 2]; }
};

template <typename T>
__device__ void pad(const Compaction &job) {
  const uint64_t length = job.selection.length;
  const uint64_t step = uint64_t{kSelectionThreads} * job.padding_blocks;
  const uint64_t start = min(job.selection.count(), length);
  for (uint64_t i = start + blockIdx.x * kSelectionThreads + threadIdx.x; i < length; i += step)
    job.padding.repeated<T, 1>().store_aligned(reinterpret_cast<T *>(job.packed) +
                                               static_cast<int64_t>(i) * job.packed_step);
}

template <typename T, typename Places>
__device__ void pack(const Compaction &job, const Places &x_places, const Stretch &own,
                     PlaceList &list) {
  constexpr int kInFlight = sizeof(T) == 16 ? 4 : 8;
  const uint32_t lane = threadIdx.x % kWarp;
  uint32_t end = own.before + __popc(own.bits);
  for (uint32_t bits = own.bits; bits != 0;) {
    const uint32_t highest = 31 - __clz(bits);
    list[--end] = (lane << job.selection.lane_shift) + highest;
    bits ^= 1u << highest;
  }
  __syncwarp();

  const T *x = job.x.as<T>();
  const int64_t step = std::is_same_v<Places, RowMajor<1>> ? 1 : job.packed_step;
  T *packed = reinterpret_cast<T *>(job.packed) + own.first_packed * step;
  const auto element = [&](uint32_t i) { return x[x_places.at(own.first_place + list[i])[0]]; };
  if (own.count <= kWarp) {
    if (lane < own.count) packed[lane * step] = element(lane);
    return;
  }
  for (uint32_t i = lane; i < own.count; i += kWarp * kInFlight) {
    T elements[kInFlight];
#pragma unroll
    for (int u = 0; u < kInFlight; ++u)
      if (i + u * kWarp < own.count) elements[u] = element(i + u * kWarp);
#pragma unroll
    for (int u = 0; u < kInFlight; ++u)
      if (i + u * kWarp < own.count) packed[(i + u * kWarp) * step] = elements[u];
  }
}

// The first blocks write the padding. In the others a warp owns a stretch of places: its lanes
// list the selected ones, and then take turns along that list, so the work follows the density.
template <typename T, typename Places>
__global__ void __launch_bounds__(kSelectionThreads)
    compact_stretches(const __grid_constant__ Compaction job,
                      const __grid_constant__ Places x_places) {
  __shared__ PlaceList lists[kSelectionWarps];
  if (blockIdx.x < job.padding_blocks) {
    if (blockIdx.x == 0 && threadIdx.x == 0) job.selection.check_count(job.faults);
    return pad<T>(job);
  }
  const int64_t step = gridDim.x - job.padding_blocks;
  for (int64_t block = blockIdx.x - job.padding_blocks; block < job.selection.blocks;
       block += step) {
    pack<T>(job, x_places, job.selection.stretch(block), lists[threadIdx.x / kWarp]);
    __syncwarp();
  }
}

} // namespace

tsv_status compact(const Call &call, const tsv_selection_plan &plan) {
  const Layout<4> layout = selection_layout(plan);
  const int padding_blocks = static_cast<int>(
      std::min<int64_t>(plan.length / (kSelectionThreads * kPaddingPerThread) + 1,
                        call.device.multiprocessors * kPaddingBlocksPerMultiprocessor));
  const Compaction job = {
      layout.operands[kSource],        layout.operands[kValue], address(plan.packed),
      stride(plan.packed, 0),          padding_blocks,          call.faults,
      Selection(call, plan, layout, 1)};
  const LaunchShape shape = {padding_blocks + job.selection.blocks, kSelectionThreads};
  const uintptr_t addresses = layout.addresses() | reinterpret_cast<uintptr_t>(job.packed);
  if (is_row_major(layout, kSource) && job.packed_step == 1 && addresses % layout.width == 0)
    return with_aligned_word(layout.width, [&](auto word) {
      return call.launch(compact_stretches<typename decltype(word)::type, RowMajor<1>>, shape, job,
                         {});
    });
  return with_word(layout.width, addresses, [&](auto word) {
    return call.launch(compact_stretches<typename decltype(word)::type, Walk<1>>, shape, job,
                       walk_places(layout, kSource));
  });
}

} // namespace tsv
