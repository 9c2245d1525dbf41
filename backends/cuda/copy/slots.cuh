// How copy and select share out the output. A slot is what one store writes: an element, or what an
// aligned vector holds of one row. The inputs are read at whatever alignment follows from that.
#pragma once

#include "copy/layout.cuh"
#include "copy/narrow_walk.cuh"

namespace tsv {

constexpr int kSlotThreads = 256;
constexpr int kSlotsPerThread = 4;

template <int K>
struct Slots {
  uint32_t count;
  int32_t row_length;
  int32_t steps[K]; // along a row
  Divider per_row;
  Operand operands[K];
  NarrowWalk<K> rows; // where a slot is an element, so is a row

  Slots(const Layout<K> &layout, int per_slot) {
    const bool whole_rows = per_slot > 1;
    for (int axis = layout.rank - 1 - whole_rows; axis >= 0; --axis)
      rows.add_outer(layout.axes[axis].extent, layout.axes[axis].strides);
    for (int k = 0; k < K; ++k) {
      operands[k] = layout.operands[k];
      steps[k] = static_cast<int32_t>(layout.inner().strides[k]);
    }
    count = rows.count;
    if (!whole_rows) return;
    row_length = static_cast<int32_t>(layout.inner().extent);
    const int most_lead = layout.row_ends(kOut) % kVectorBytes == 0 ? 0 : per_slot - 1;
    per_row = Divider(ceil_div(row_length + most_lead, per_slot));
    count *= static_cast<uint32_t>(per_row.divisor);
  }

  LaunchShape shape() const {
    return {ceil_div(count, kSlotThreads * kSlotsPerThread), kSlotThreads};
  }
};

// The slots of one thread, each a Packed. A block owns a stretch of slots, and neighbouring
// threads own neighbouring ones.
template <typename Slot, int K>
class OwnSlots {
  using T = typename Slot::Element;
  static constexpr int N = Slot::kCount;

public:
  __device__ explicit OwnSlots(const Slots<K> &slots) : slots(slots) {
    uint32_t rows[kSlotsPerThread], columns[kSlotsPerThread];
#pragma unroll
    for (int u = 0; u < kSlotsPerThread; ++u) {
      rows[u] = N == 1 ? number(u) : slots.per_row.narrow(number(u));
      columns[u] = (number(u) - rows[u] * static_cast<uint32_t>(slots.per_row.divisor)) * N;
    }
    slots.rows.at(rows, offsets);
    if constexpr (N > 1) {
#pragma unroll
      for (int u = 0; u < kSlotsPerThread; ++u) {
        starts[u] = columns[u] - past_vector(pointer<T>(u, kOut)) / sizeof(T);
#pragma unroll
        for (int k = 0; k < K; ++k)
          offsets[u][k] += static_cast<uint32_t>(starts[u]) * slots.steps[k];
      }
    }
  }

  __device__ bool exists(int u) const { return number(u) < slots.count && last(u) > 0; }

  template <typename Element = T>
  __device__ Packed<Element, N> load(int u, Role role) const {
    const Operand &operand = slots.operands[role];
    if (role != kMask && !operand.data) return operand.repeated<Element, N>();
    return Packed<Element, N>::load(pointer<Element>(u, role), slots.steps[role], first(u),
                                    last(u));
  }

  __device__ void store(int u, const Slot &elements) const {
    elements.store(pointer<T>(u, kOut), first(u), last(u));
  }

private:
  const Slots<K> &slots;
  int32_t offsets[kSlotsPerThread][K];
  int32_t starts[kSlotsPerThread]; // columns; negative if the vector begins before the row

  static __device__ uint32_t number(int u) {
    return (blockIdx.x * kSlotsPerThread + u) * kSlotThreads + threadIdx.x;
  }
  __device__ int first(int u) const { return N == 1 ? 0 : max(-starts[u], 0); }
  __device__ int last(int u) const { return N == 1 ? 1 : min(slots.row_length - starts[u], N); }

  template <typename Element>
  __device__ Element *pointer(int u, Role role) const {
    return slots.operands[role].template as<Element>() + offsets[u][role];
  }
};

// In a shorter row, too many vectors would be partial.
constexpr int kLeastRaggedRow = 48;

template <int K>
bool suits_vectors(const Layout<K> &layout) {
  if (layout.inner().strides[kOut] != 1 || !layout.elements_are_aligned()) return false;
  return layout.row_ends(kOut) % kVectorBytes == 0 || layout.inner().extent >= kLeastRaggedRow;
}

// Calls f(Packed<T, N>, slots) with the widest slots that suit the layout.
template <int K, typename F>
tsv_status with_slots(const Layout<K> &layout, F f) {
  if (suits_vectors(layout))
    return with_aligned_word(layout.width, [&](auto word) {
      using T = typename decltype(word)::type;
      return f(Packed<T, kPerVector<T>>{}, Slots<K>(layout, kPerVector<T>));
    });
  return with_word(layout.width, layout.addresses(), [&](auto word) {
    return f(Packed<typename decltype(word)::type, 1>{}, Slots<K>(layout, 1));
  });
}

} // namespace tsv
