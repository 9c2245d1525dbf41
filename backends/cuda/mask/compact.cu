// Packs the selected elements.
#include "common/regime.cuh"
#include "kernels.cuh"
#include "mask/selection.cuh"

namespace tsv {
namespace {

constexpr int kLoadsInFlight = 4;
constexpr int kMostStretches = 4;
constexpr int kMostLaneBytes = 80;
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

// Selected places that a warp has yet to move, counted from its first place.
class PlaceList {
public:
  static constexpr uint32_t kCapacity = kWarp * kMostLanePlaces;

  // A gap after every 64 keeps the lanes of a full mask in different banks.
  __device__ uint16_t &operator[](uint32_t i) { return entries[i + i / 64 * 2]; }

  __device__ void write(uint32_t at, const Stretch &stretch, uint32_t lane_place) {
    uint32_t end = at + stretch.before + __popc(stretch.bits);
    for (uint32_t bits = stretch.bits; bits != 0;) {
      const uint32_t highest = 31 - __clz(bits);
      (*this)[--end] = lane_place + highest;
      bits ^= 1u << highest;
    }
  }

private:
  uint16_t entries[kCapacity / 64 * 66];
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

// Sets the first `count` of `packed` to element(i).
template <typename T, typename Element>
__device__ void write_packed(T *packed, int64_t step, uint32_t count, Element element) {
  __syncwarp();
  for (uint32_t i = threadIdx.x % kWarp; i < count; i += kWarp * kLoadsInFlight) {
    T elements[kLoadsInFlight];
#pragma unroll
    for (int u = 0; u < kLoadsInFlight; ++u)
      if (i + u * kWarp < count) elements[u] = element(i + u * kWarp);
#pragma unroll
    for (int u = 0; u < kLoadsInFlight; ++u)
      if (i + u * kWarp < count) packed[(i + u * kWarp) * step] = elements[u];
  }
  __syncwarp();
}

template <typename T, typename Places>
__device__ void pack(const Compaction &job, const Places &x_places, int64_t first,
                     PlaceList &list) {
  const Selection &selection = job.selection;
  const uint32_t stretch_size = kWarp << selection.lane_shift, size = 1 << selection.warp_shift;
  const int64_t step = std::is_same_v<Places, RowMajor<1>> ? 1 : job.packed_step;
  int64_t index = selection.packed_index(first);
  uint32_t bits[kMostStretches];
#pragma unroll
  for (int s = 0; s < kMostStretches; ++s)
    bits[s] = s * stretch_size < size ? selection.lane_bits(first + s * stretch_size) : 0;

  uint32_t listed = 0;
  const auto move_listed = [&] {
    write_packed(reinterpret_cast<T *>(job.packed) + index * step, step, listed,
                 [&](uint32_t i) { return job.x.as<T>()[x_places.at(first + list[i])[0]]; });
    index += listed;
    listed = 0;
  };
  for (uint32_t start = 0; start < size; start += stretch_size) {
    const Stretch stretch(bits[0], selection.length - index - listed);
    if (listed + stretch.count > PlaceList::kCapacity) move_listed();
    list.write(listed, stretch, start + (threadIdx.x % kWarp << selection.lane_shift));
    listed += stretch.count;
#pragma unroll
    for (int s = 1; s < kMostStretches; ++s)
      bits[s - 1] = bits[s];
  }
  move_listed();
}

// The first blocks write the padding. In the others a warp owns a few stretches: its lanes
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
    const int64_t first = job.selection.first_place(block);
    if (first < job.selection.places) pack<T>(job, x_places, first, lists[threadIdx.x / kWarp]);
  }
}

// The sparser the mask, the more places it takes to give a lane enough to move.
int most_lane_places(const tsv_selection_plan &plan, const Layout<4> &layout) {
  const double bytes_per_place =
      std::min<double>(layout.width, (plan.length + 1.0) * plan.width / layout.count());
  return std::min<double>(kMostLaneBytes / bytes_per_place, kMostStretches * kMostLanePlaces);
}

} // namespace

tsv_status compact(const Call &call, const tsv_selection_plan &plan) {
  const Layout<4> layout = selection_layout(plan);
  const int padding_blocks = static_cast<int>(
      std::min<int64_t>(plan.length / (kSelectionThreads * kPaddingPerThread) + 1,
                        call.device.multiprocessors * kPaddingBlocksPerMultiprocessor));
  const Compaction job = {layout.operands[kSource],
                          layout.operands[kValue],
                          address(plan.packed),
                          stride(plan.packed, 0),
                          padding_blocks,
                          call.faults,
                          Selection(call, plan, layout, 1, most_lane_places(plan, layout))};
  const LaunchShape shape = {padding_blocks + job.selection.blocks, kSelectionThreads};
  const uintptr_t addresses = layout.addresses() | reinterpret_cast<uintptr_t>(job.packed);
  const bool row_major =
      is_row_major(layout, kSource) && job.packed_step == 1 && addresses % layout.width == 0;
  note_regime("a row-major compaction", row_major);
  note_regime("a strided compaction", !row_major);
  if (row_major)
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
