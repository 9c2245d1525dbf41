// out = mask ? value : x.
#include "common/regime.cuh"
#include "copy/slots.cuh"
#include "copy/tiles.cuh"
#include "kernels.cuh"

namespace tsv {
namespace {

// A slot whose mask bits equal `unchanged` already holds its result.
constexpr uint32_t kNeverUnchanged = ~0u;

// A thread owns a few slots. It reads their masks first, and then only the sides that they choose.
template <typename Slot>
__global__ void __launch_bounds__(kSlotThreads)
    select_slots(const __grid_constant__ Slots<4> slots, uint32_t unchanged) {
  constexpr uint32_t kAll = (1u << Slot::kCount) - 1;
  constexpr int kSlots = kSlotsPerThread<Slot>;
  const OwnSlots<Slot, 4> own(slots);
  Packed<uint8_t, Slot::kCount> masks[kSlots];
#pragma unroll
  for (int u = 0; u < kSlots; ++u)
    masks[u] = own.template load<uint8_t>(u, kMask);
  uint32_t chosen[kSlots];
#pragma unroll
  for (int u = 0; u < kSlots; ++u)
    chosen[u] = truth_bits(masks[u]);

  Slot kept[kSlots], values[kSlots];
  if (own.preset(kSource, kept)) {
#pragma unroll
    for (int u = 0; u < kSlots; ++u)
      if (chosen[u] != kAll && chosen[u] != unchanged) kept[u] = own.load(u, kSource);
  }
  if (own.preset(kValue, values)) {
#pragma unroll
    for (int u = 0; u < kSlots; ++u)
      if (chosen[u] != 0 && chosen[u] != unchanged) values[u] = own.load(u, kValue);
  }
#pragma unroll
  for (int u = 0; u < kSlots; ++u) {
    kept[u].blend(chosen[u], values[u]);
    if (chosen[u] != unchanged) own.store(u, kept[u]);
  }
}

tsv_status select_narrow(const Call &call, const Layout<4> &layout) {
  return with_slots(layout, [&](auto slot, const Slots<4> &slots) {
    const uint32_t unchanged = layout.is_output(kSource)  ? 0
                               : layout.is_output(kValue) ? (1u << slot.kCount) - 1
                                                          : kNeverUnchanged;
    note_regime("a select in place", unchanged != kNeverUnchanged);
    return call.launch(select_slots<decltype(slot)>, slots.shape(slot), slots, unchanged);
  });
}

// Whether `x` runs across the output's rows, so that a tiled copy saves more than its pass costs.
bool is_transposed(const tsv_select_plan &plan) {
  const Layout<2> layout(plan, plan.out, plan.x);
  return std::abs(layout.inner().strides[kSource]) * plan.width >= 32 && suits_tiles(layout);
}

} // namespace

tsv_status select(const Call &call, const tsv_select_plan &plan) {
  Layout<4> layout(plan, plan.out, plan.x, plan.value, plan.mask);
  if (!layout.is_output(kSource) && !layout.is_output(kValue) && is_transposed(plan)) {
    TSV_TRY(
        copy(call, {sizeof(tsv_copy_plan), plan.rank, plan.width, plan.shape, plan.x, plan.out}));
    note_regime("a select after a tiled copy");
    layout = Layout<4>(plan, plan.out, plan.out, plan.value, plan.mask);
  }
  layout.widen();
  return layout.in_narrow_pieces(
      [&](const Layout<4> &piece) { return select_narrow(call, piece); });
}

} // namespace tsv
