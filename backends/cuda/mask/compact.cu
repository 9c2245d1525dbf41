// Stream compaction, for masked_select: packs the selected elements in order. The mask's scan tells
// each warp where its own begin in the packed tensor, so no warp waits for another.
#include "common/regime.cuh"
#include "common/short_divider.cuh"
#include "kernels.cuh"
#include "mask/selection.cuh"

namespace tsv {
namespace {

constexpr int kMostStretches = 4;
constexpr int kMostWarpBytes = 2560;                     // that it moves, on average
constexpr int kShortRecord = 128, kLongestRecord = 4096; // in words
constexpr int kMostWarpWords = INT32_MAX / kLongestRecord;
constexpr int kPaddingPerThread = 16;
constexpr int kPaddingBlocksPerMultiprocessor = 8;

template <typename T>
constexpr int kLoadsInFlight = sizeof(T) <= sizeof(uint32_t) ? 8 : 4;

// Stands in for the Walk of a row-major x whose places are records: rows of a few words.
struct Records {
  ShortDivider words;
};

// Under a sparse mask of elements, more warps hide more of the wait for the scan.
template <typename T, typename Places>
constexpr int kResidentBlocks = std::is_same_v<Places, RowMajor<1>> && sizeof(T) <= sizeof(uint32_t)
                                    ? 12
                                    : 9;

struct Compaction {
  Operand x, padding;
  char *packed;
  int64_t packed_step;
  int record_words;
  int padding_blocks;
  FaultSink faults;
  Selection selection;
};

// Selected places that a warp has yet to move, counted from its first place.
class PlaceList {
public:
  static constexpr uint32_t kCapacity = kMostStretchPlaces;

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
  const uint64_t length = job.selection.length * job.record_words;
  const uint64_t step = uint64_t{kSelectionThreads} * job.padding_blocks;
  const uint64_t start =
      min(job.selection.count(), uint64_t(job.selection.length)) * job.record_words;
  for (uint64_t i = start + blockIdx.x * kSelectionThreads + threadIdx.x; i < length; i += step)
    job.padding.repeated<T, 1>().store_aligned(reinterpret_cast<T *>(job.packed) +
                                               static_cast<int64_t>(i) * job.packed_step);
}

// Sets the first `count` of `packed` to word(i). The lanes begin at the start of a sector, so that
// their stores fill whole ones.
template <typename T, typename Word>
__device__ void write_packed(T *packed, int64_t step, int count, Word word) {
  constexpr int kCount = kLoadsInFlight<T>;
  const int lead = reinterpret_cast<uintptr_t>(packed) % kSectorBytes / sizeof(T);
  __syncwarp();
#pragma unroll 1
  for (int i = threadIdx.x % kWarp - lead; i < count; i += kWarp * kCount) {
    const auto exists = [&](int k) { return k > 0 ? i + k * kWarp < count : i >= 0; };
    T words[kCount], *to = packed + i * step;
#pragma unroll
    for (int k = 0; k < kCount; ++k)
      if (exists(k)) words[k] = word(i + k * kWarp);
#pragma unroll
    for (int k = 0; k < kCount; ++k)
      if (exists(k)) to[k * kWarp * step] = words[k];
  }
  __syncwarp();
}

// Moves the `count` listed places to the packed tensor, from `index` on.
template <typename T, typename Places>
__device__ void move_listed(const Compaction &job, const Places &x_places, int64_t first,
                            PlaceList &list, int count, int64_t index) {
  T *packed = reinterpret_cast<T *>(job.packed);
  const T *x = job.x.as<T>();
  if constexpr (std::is_same_v<Places, Records>) {
    const int words = job.record_words;
    x += first * words;
    write_packed(packed + index * words, 1, count * words, [&](uint32_t i) {
      const uint32_t record = x_places.words(i);
      return x[i + (list[record] - record) * words];
    });
  } else if constexpr (std::is_same_v<Places, RowMajor<1>>) {
    x += first;
    write_packed(packed + index, 1, count, [&](uint32_t i) { return x[list[i]]; });
  } else {
    write_packed(packed + index * job.packed_step, job.packed_step, count,
                 [&](uint32_t i) { return x[x_places.at(first + list[i])[0]]; });
  }
}

template <typename T, typename Places>
__device__ void pack(const Compaction &job, const Places &x_places, int64_t first,
                     PlaceList &list) {
  const Selection &selection = job.selection;
  const int stretch_size = kWarp << selection.lane_shift, size = 1 << selection.warp_shift;
  int64_t index = selection.packed_index(first);
  uint32_t bits[kMostStretches] = {};
#pragma unroll
  for (int s = 0; s < kMostStretches; ++s)
    if (s * stretch_size < size) bits[s] = selection.lane_bits(first, s * stretch_size);

  uint32_t listed = 0, room = selection.room_from(index);
  const auto empty_list = [&] {
    move_listed<T>(job, x_places, first, list, listed, index);
    index += listed;
    listed = 0;
  };
#pragma unroll 1
  for (int start = 0; start < size; start += stretch_size) {
    const Stretch stretch(bits[0], room);
    if (listed + stretch.count > PlaceList::kCapacity) empty_list();
    list.write(listed, stretch, start + (threadIdx.x % kWarp << selection.lane_shift));
    listed += stretch.count;
    room -= stretch.count;
#pragma unroll
    for (int s = 1; s < kMostStretches; ++s)
      bits[s - 1] = bits[s];
  }
  empty_list();
}

// The first blocks write the padding. In the others each of 4 warps owns up to 4 stretches of up to
// 1,024 places. A lane holds the mask's bits for up to 32 places of a stretch, and lists the
// selected ones in shared memory. Lane i then moves entries i, i + 32 and so on of that list, so
// the stores are coalesced and the work is in proportion to what is selected.
template <typename T, typename Places>
__global__ void __launch_bounds__(kSelectionThreads, kResidentBlocks<T, Places>)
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

// The words of a row that can move as one place, or else 1. Longer rows would leave too few warps.
int record_words(const Call &call, const tsv_selection_plan &plan, const Layout<4> &layout) {
  const int64_t words = layout.inner().extent;
  const int64_t longest =
      std::clamp<int64_t>(warp_share(call.device, layout.count()), kShortRecord, kLongestRecord);
  const bool suits = layout.rank > 1 && layout.inner().strides[kMask] == 0 && words <= longest &&
                     plan.length * plan.width % (words * layout.width) == 0;
  return suits ? static_cast<int>(words) : 1;
}

// The sparser the mask, the more places it takes to give a warp enough to move.
Selection share_out(const Call &call, const tsv_selection_plan &plan, Layout<4> layout, int words) {
  if (words > 1) --layout.rank, layout.width *= words;
  const double bytes_per_place =
      std::min<double>(layout.width, (plan.length + 1.0) * plan.width / layout.count());
  const int most =
      std::clamp<double>(kMostWarpBytes / bytes_per_place, 1,
                         std::min(kMostStretches * kMostStretchPlaces, kMostWarpWords / words));
  return Selection(call, plan, layout, std::min(ceil_div(kWarp, words), most), most);
}

} // namespace

tsv_status compact(const Call &call, const tsv_selection_plan &plan) {
  const Layout<4> layout = selection_layout(plan);
  const int padding_blocks = static_cast<int>(
      std::min<int64_t>(plan.length / (kSelectionThreads * kPaddingPerThread) + 1,
                        call.device.multiprocessors * kPaddingBlocksPerMultiprocessor));
  const uintptr_t addresses =
      layout.addresses() | reinterpret_cast<uintptr_t>(address(plan.packed));
  const bool row_major =
      is_row_major(layout, kSource) && stride(plan.packed, 0) == 1 && addresses % layout.width == 0;
  const int words = row_major ? record_words(call, plan, layout) : 1;
  const Compaction job = {layout.operands[kSource],
                          layout.operands[kValue],
                          address(plan.packed),
                          stride(plan.packed, 0),
                          words,
                          padding_blocks,
                          call.faults,
                          share_out(call, plan, layout, words)};
  const LaunchShape shape = {padding_blocks + job.selection.blocks, kSelectionThreads};
  note_regime("a row-major compaction", row_major);
  note_regime("a strided compaction", !row_major);
  if (row_major)
    return with_aligned_word(layout.width, [&](auto word) {
      using T = typename decltype(word)::type;
      if (words > 1)
        return call.launch(compact_stretches<T, Records>, shape, job, {ShortDivider(words)});
      return call.launch(compact_stretches<T, RowMajor<1>>, shape, job, {});
    });
  return with_word(layout.width, addresses, [&](auto word) {
    return call.launch(compact_stretches<typename decltype(word)::type, Walk<1>>, shape, job,
                       walk_places(layout, kSource));
  });
}

} // namespace tsv
