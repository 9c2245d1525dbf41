// Puts packed elements back in their places.
#include "kernels.cuh"
#include "mask/selection.cuh"

namespace tsv {
namespace {

struct Spreading {
  Operand x, out;
  const char *packed;
  int64_t packed_step;
  bool in_place;
  FaultSink faults;
  Selection selection;
};

// Element i is the next of `packed` where bit i is set.
template <typename Slot, typename T>
__device__ Slot take_packed(const T *packed, uint32_t bits) {
  Slot taken = {};
#pragma unroll
  for (int i = 0; i < Slot::kCount; ++i)
    if (bits >> i & 1) taken.put(i, packed[__popc(bits & ((1u << i) - 1))]);
  return taken;
}

template <typename Slot, typename Places>
__device__ void unpack(const Spreading &job, const Places &places, const Stretch &own) {
  using T = typename Slot::Element;
  constexpr int N = Slot::kCount;
  constexpr int kInFlight = Slot::kBytes == kVectorBytes ? 2 : 4;
  const int shift = job.selection.lane_shift;
  const int32_t size = min(int64_t{kWarp} << shift, job.selection.places - own.first_place);
  const int64_t step = std::is_same_v<Places, RowMajor<2>> ? 1 : job.packed_step;
  const T *packed = reinterpret_cast<const T *>(job.packed) + own.first_packed * step;

  for (int32_t start = 0; start < size; start += kWarp * N * kInFlight) {
    Slot kept[kInFlight], taken[kInFlight];
    uint32_t chosen[kInFlight];
    int32_t lengths[kInFlight];
    T *to[kInFlight];
#pragma unroll
    for (int u = 0; u < kInFlight; ++u) {
      const int32_t place = start + (u * kWarp + threadIdx.x % kWarp) * N;
      const uint32_t bits = __shfl_sync(kAllLanes, own.bits, place >> shift);
      const uint32_t before = __shfl_sync(kAllLanes, own.before, place >> shift);
      const uint32_t skipped = place & low_bits(shift);
      chosen[u] = bits >> skipped & low_bits(N);
      lengths[u] = job.in_place && chosen[u] == 0 ? 0 : min(size - place, N);
      if (lengths[u] <= 0) continue;
      const Offsets<2> at = places.at(own.first_place + place);
      to[u] = job.out.as<T>() + at[kOut];
      taken[u] =
          take_packed<Slot>(packed + (before + __popc(bits & low_bits(skipped))) * step, chosen[u]);
      if (!job.x.data)
        kept[u] = job.x.repeated<T, N>();
      else if (chosen[u] != low_bits(N))
        kept[u] = Slot::load(job.x.as<T>() + at[kSource], 1, 0, N == 1 ? 1 : lengths[u]);
    }
#pragma unroll
    for (int u = 0; u < kInFlight; ++u) {
      if (lengths[u] <= 0) continue;
      kept[u].blend(chosen[u], taken[u]);
      kept[u].store(to[u], 0, N == 1 ? 1 : lengths[u]);
    }
  }
}

// A warp owns a stretch of places. Its lanes take turns at writing a vector or an element of it,
// and ask the lane that holds those places' bits where their packed elements are.
template <typename Slot, typename Places>
__global__ void __launch_bounds__(kSelectionThreads)
    spread_stretches(const __grid_constant__ Spreading job, const __grid_constant__ Places places) {
  if (blockIdx.x == 0 && threadIdx.x == 0) job.selection.check_count(job.faults);
  for (int64_t block = blockIdx.x; block < job.selection.blocks; block += gridDim.x) {
    const Stretch own = job.selection.stretch(block);
    if (own.count > 0 || !job.in_place) unpack<Slot>(job, places, own);
  }
}

template <typename Slot, typename Places>
tsv_status launch(const Call &call, const tsv_selection_plan &plan, const Layout<4> &layout,
                  const Places &places) {
  const Spreading job = {layout.operands[kSource],
                         layout.operands[kOut],
                         address(plan.packed),
                         stride(plan.packed, 0),
                         layout.is_output(kSource),
                         call.faults,
                         Selection(call, plan, layout, Slot::kCount)};
  return call.launch(spread_stretches<Slot, Places>, {job.selection.blocks, kSelectionThreads}, job,
                     places);
}

} // namespace

tsv_status spread(const Call &call, const tsv_selection_plan &plan) {
  const Layout<4> layout = selection_layout(plan);
  const uintptr_t addresses =
      layout.addresses() | reinterpret_cast<uintptr_t>(address(plan.packed));
  const bool suits_vectors = is_row_major(layout, kOut) && past_vector(address(plan.out)) == 0 &&
                             (plan.x.immediate || is_row_major(layout, kSource)) &&
                             stride(plan.packed, 0) == 1 && addresses % layout.width == 0;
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
