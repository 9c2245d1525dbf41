// Puts packed elements back in their places.
#include "common/regime.cuh"
#include "kernels.cuh"
#include "mask/selection.cuh"

#include <cuda_pipeline_primitives.h>

namespace tsv {
namespace {

constexpr int kMostLaneBytes = 64;

constexpr int most_lane_places(int width) {
  return width == 1 ? kMostLanePlaces : kMostLaneBytes / width;
}

struct Spreading {
  Operand x, out;
  const char *packed;
  int64_t packed_step;
  bool in_place;
  FaultSink faults;
  Selection selection;
};

// Starts to copy `count` packed elements from `index` on, and returns where they will be.
template <typename T>
__device__ const T *stage(const Spreading &job, int64_t index, int32_t count, uint4 *room) {
  constexpr int N = kPerVector<T>;
  const T *from = reinterpret_cast<const T *>(job.packed) + index * job.packed_step;
  T *to = reinterpret_cast<T *>(room);
  const int lane = threadIdx.x % kWarp, lead = past_vector(from) / sizeof(T);
  // Whole vectors reach into the neighbours' elements, so those must exist.
  if (alignof(T) == sizeof(T) && job.packed_step == 1 && index >= lead &&
      index + count + N - 1 <= job.selection.length) {
    for (int32_t i = lane * N; i < lead + count; i += kWarp * N)
      __pipeline_memcpy_async(to + i, from - lead + i, kVectorBytes);
    return to + lead;
  }
#pragma unroll 4
  for (int32_t i = lane; i < count; i += kWarp)
    to[i] = from[i * job.packed_step];
  return to;
}

// Replaces element i with the next of `packed` where bit i is set.
template <typename Slot, typename T>
__device__ void take_packed(Slot &slot, uint32_t bits, const T *packed) {
#pragma unroll
  for (int i = 0; i < Slot::kCount; ++i)
    if (bits >> i & 1) slot.put(i, *packed++);
}

template <typename Slot, typename Places, typename T>
__device__ void unpack(const Spreading &job, const Places &places, int64_t first,
                       const Stretch &stretch, const T *packed) {
  constexpr int N = Slot::kCount;
  const int shift = job.selection.lane_shift;
  const int32_t size = min(int64_t{kWarp} << shift, job.selection.places - first);
  for (int32_t start = 0; start < size; start += kWarp * N) {
    const int32_t place = start + threadIdx.x % kWarp * N;
    const uint32_t bits = __shfl_sync(kAllLanes, stretch.bits, place >> shift);
    const uint32_t before = __shfl_sync(kAllLanes, stretch.before, place >> shift);
    const uint32_t skipped = place & low_bits(shift), chosen = bits >> skipped & low_bits(N);
    if (place >= size || (job.in_place && chosen == 0)) continue;

    const int32_t length = N == 1 ? 1 : min(size - place, N);
    const Offsets<2> at = places.at(first + place);
    Slot slot = job.x.repeated<T, N>();
    if (job.x.data && chosen != low_bits(N))
      slot = Slot::load(job.x.as<T>() + at[kSource], 1, 0, length);
    take_packed(slot, chosen, packed + before + __popc(bits & low_bits(skipped)));
    slot.store(job.out.as<T>() + at[kOut], 0, length);
  }
}

// A warp owns a stretch of places, and brings their packed elements into shared memory. Its lanes
// then take turns at writing a vector or an element, and ask the lane that holds its bits for them.
template <typename Slot, typename Places>
__global__ void __launch_bounds__(kSelectionThreads)
    spread_stretches(const __grid_constant__ Spreading job, const __grid_constant__ Places places) {
  using T = typename Slot::Element;
  __shared__ uint4 rooms[kSelectionWarps][kWarp * most_lane_places(sizeof(T)) / kPerVector<T> + 1];
  const Selection &selection = job.selection;
  if (blockIdx.x == 0 && threadIdx.x == 0) selection.check_count(job.faults);
  for (int64_t block = blockIdx.x; block < selection.blocks; block += gridDim.x) {
    const int64_t first = selection.first_place(block);
    if (first >= selection.places) return;
    const int64_t index = selection.packed_index(first);
    const Stretch stretch(selection.lane_bits(first), selection.length - index);
    if (stretch.count == 0 && job.in_place) continue;
    const T *packed = stage<T>(job, index, stretch.count, rooms[threadIdx.x / kWarp]);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncwarp();
    unpack<Slot>(job, places, first, stretch, packed);
    __syncwarp();
  }
}

template <typename Slot, typename Places>
tsv_status launch(const Call &call, const tsv_selection_plan &plan, const Layout<4> &layout,
                  const Places &places) {
  const Selection selection(call, plan, layout, Slot::kCount, most_lane_places(layout.width));
  const Spreading job = {layout.operands[kSource],
                         layout.operands[kOut],
                         address(plan.packed),
                         stride(plan.packed, 0),
                         layout.is_output(kSource),
                         call.faults,
                         selection};
  return call.launch(spread_stretches<Slot, Places>, {selection.blocks, kSelectionThreads}, job,
                     places);
}

} // namespace

tsv_status spread(const Call &call, const tsv_selection_plan &plan) {
  const Layout<4> layout = selection_layout(plan);
  const uintptr_t addresses =
      layout.addresses() | reinterpret_cast<uintptr_t>(address(plan.packed));
  const bool suits_vectors = is_row_major(layout, kOut) && past_vector(address(plan.out)) == 0 &&
                             (plan.x.immediate || is_row_major(layout, kSource)) &&
                             addresses % layout.width == 0;
  note_regime("a spread in vectors", suits_vectors);
  note_regime("a spread in elements", !suits_vectors);
  if (suits_vectors)
    return with_aligned_word(layout.width, [&](auto word) {
      using T = typename decltype(word)::type;
      return launch<Packed<T, kPerVector<T>>>(call, plan, layout, RowMajor<2>{});
    });
  return with_word(layout.width, addresses, [&](auto word) {
    return launch<Packed<typename decltype(word)::type, 1>>(call, plan, layout,
                                                            walk_places(layout, kOut, kSource));
  });
}

} // namespace tsv
