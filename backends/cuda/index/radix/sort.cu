// A stable least-significant-digit (LSD) radix sort of the indices by place, up to 9 bits a pass,
// with all of its passes in one launch.
//
// Unlike a library's sort it checks the indices as it reads them, drops those with no place (which
// would cost a bit of key), and stops at once if they are already in order.
#include "common/regime.cuh"
#include "index/radix/count.cuh"
#include "index/radix/scatter.cuh"

#include <algorithm>

namespace tsv {
namespace {

using namespace radix;

// Whether a part of the snapshot, and the index before it, are in order.
template <typename Word>
__device__ bool in_order(const Sort<Word> &sort, const Pass<Word> &pass) {
  const Indices &indices = sort.indices;
  const Word *keys = sort.snapshot;
  const auto rises = [&](Word i) { return keys[i] <= keys[min(i + 1, pass.end - 1)]; };
  // The first few nearly always tell.
  if (!__syncthreads_and(rises(min(pass.begin + threadIdx.x, pass.end - 1)))) return false;
  bool ordered =
      threadIdx.x != 0 || pass.begin == 0 ||
      static_cast<Word>(indices.marked_place(indices.value(pass.begin - 1))) <= keys[pass.begin];
  pass.for_each(rises, [&](Word, bool rising) { ordered &= rising; });
  return __syncthreads_and(ordered);
}

// Fills the entries from `first` on, up to the end of the last vector, which may be read whole.
template <typename Word>
__device__ void end_entries(const Sort<Word> &sort, int64_t first) {
  const int64_t end = ceil_div(sort.indices.count, kPerVector<Word>) * kPerVector<Word>;
  for (int64_t i = first + thread_number(); i < end; i += thread_count()) {
    sort.sorted.keys[i] = kNoKey<Word>;
    sort.sorted.positions[i] = 0;
    if (i >= sort.indices.count) sort.snapshot[i] = 0;
  }
}

template <typename Word>
__device__ void keep_order(const Sort<Word> &sort, const Pass<Word> &pass) {
  const Payload &payload = sort.payload;
  pass.for_each([&](Word i) { return sort.snapshot[i]; },
                [&](Word i, Word key) { sort.sorted.keys[i] = key; });
  pass.for_each(
      [&](Word i) -> Word { return payload.words ? payload.words[i * payload.stride] : i; },
      [&](Word i, Word position) { sort.sorted.positions[i] = position; });
  end_entries(sort, sort.indices.count);
}

template <typename Word>
__device__ Pass<Word> pass_of(const Sort<Word> &sort, Task task, Word entries) {
  const int number = task.phase / 2;
  const bool to_sorted = (sort.passes - number) % 2;
  const Word length = static_cast<Word>(sort.tiles) * sort.items * kThreads;
  const Word begin = task.part * length;
  const Entries<Word> from = number == 0 ? Entries<Word>{sort.snapshot, nullptr}
                             : to_sorted ? sort.spare
                                         : sort.sorted;
  return {from,
          to_sorted ? sort.sorted : sort.spare,
          begin,
          min(begin + length, number == 0 ? static_cast<Word>(sort.indices.count) : entries),
          number,
          task.part,
          number * sort.digit_bits,
          sort.digit_bits};
}

// A pass has two phases, counting and scattering. A task is one of those for one part: some
// consecutive tiles. A warp ranks consecutive entries of a tile; a thread holds a few of them, and
// keeps the part's cursor into one bin. Each block ends with one task of the last phase.
template <typename Word>
__global__ void __launch_bounds__(kThreads, kBlocksPerMultiprocessor)
    sort_by_place(const __grid_constant__ Sort<Word> sort) {
  __shared__ Shared<Word> shared;
  await_previous_kernel();
  let_next_kernel_start();
  if (sort.needed && !*sort.needed) return;
  Progress &progress = *sort.progress;
  Word entries = kNoKey<Word>; // until this block has scattered, or looked it up
  for (Task task = progress.tickets.first_task();; task = progress.tickets.finish_and_take_next()) {
    if (task.phase > 1 && entries == kNoKey<Word>) entries = static_cast<Word>(progress.entries);
    const Pass<Word> pass = pass_of(sort, task, entries);
    if (task.phase % 2 == 0) {
      count_digits(sort, pass, shared.counts);
      if (pass.number == 0 && !in_order(sort, pass) && threadIdx.x == 0) progress.disorder = true;
      continue;
    }
    if (pass.number == 0 && !progress.disorder) return keep_order(sort, pass);
    const BlockSums<Word> cursor = scan_parts(sort, pass);
    entries = cursor.total;
    if (pass.number == 0 && pass.part == 0 && threadIdx.x == 0) progress.entries = entries;
    scatter(sort, pass, cursor.before, shared);
    if (pass.number == sort.passes - 1) return end_entries(sort, entries);
  }
}

// A thread clears one vector of the progress and the part groups' counts.
__global__ void __launch_bounds__(kThreads) clear_progress(uint4 *vectors, int count) {
  let_next_kernel_start();
  await_previous_kernel();
  if (thread_number() < count) vectors[thread_number()] = {};
}

// A short list is spread over one part group, to keep each block's wait short, and a long one over
// all the blocks that fit on the device at once. Returns the number of parts.
template <typename Word>
int64_t share_entries(const Device &device, Sort<Word> &sort) {
  constexpr int64_t kMostGroupItems = 8;
  constexpr int kFixedBytes = sizeof(Shared<Word>) + kReservedSharedBytes;
  const int most_items =
      std::min(kItems<Word>, (device.shared_bytes - kFixedBytes) / kItemBytes<Word>);
  const int block_bytes = most_items * kItemBytes<Word> + kFixedBytes;
  const int resident = std::clamp(device.shared_bytes / block_bytes, 1, kBlocksPerMultiprocessor);
  const int64_t rows = ceil_div(sort.indices.count, kThreads);
  const int64_t share =
      std::max(ceil_div(rows, std::min(resident * device.multiprocessors, kThreads)),
               std::min(ceil_div(rows, kPartsPerGroup), kMostGroupItems));
  sort.tiles = static_cast<int>(ceil_div(share, most_items));
  sort.items = static_cast<int>(ceil_div(share, sort.tiles));
  return ceil_div(rows, int64_t{sort.tiles} * sort.items);
}

template <typename Word>
tsv_status launch_sort(const Call &call, const Indices &indices, const Grouping &grouping,
                       Payload payload, const unsigned *needed) {
  const int key_bits = std::max(bits_for(indices.size), 1);
  Sort<Word> sort = {};
  sort.indices = indices;
  sort.payload = payload;
  sort.needed = needed;
  sort.passes = ceil_div(key_bits, kDigitBits);
  sort.digit_bits = ceil_div(key_bits, sort.passes);
  sort.snapshot = static_cast<Word *>(grouping.snapshot.data);
  sort.sorted = {static_cast<Word *>(grouping.keys.data),
                 static_cast<Word *>(grouping.positions.data)};

  const int64_t parts = share_entries(call.device, sort);
  sort.part_groups = parts > kPartsPerGroup ? static_cast<int>(ceil_div(parts, kPartsPerGroup)) : 0;
  const int64_t group_words = int64_t{sort.passes} * sort.part_groups * kBins;
  const int64_t spare = sort.passes > 1 ? indices.count : 0;
  // The counts begin a line of the cache of their own, away from the tickets.
  constexpr int kProgressWords = 2 * kLineBytes / sizeof(Word);
  Word *words;
  TSV_TRY(call.scratch(kProgressWords + group_words + parts * kBins + 2 * spare, &words));
  sort.progress = reinterpret_cast<Progress *>(words);
  sort.group_counts = words + kProgressWords;
  sort.part_counts = sort.group_counts + group_words;
  sort.spare = {sort.part_counts + parts * kBins, sort.part_counts + parts * kBins + spare};

  const int cleared = static_cast<int>((kProgressWords + group_words) / kPerVector<Word>);
  LaunchShape clearing = {ceil_div(cleared, kThreads), kThreads};
  LaunchShape sorting = {parts, kThreads,
                         std::max<size_t>(sort.items * kItemBytes<Word>, kWarpCountBytes)};
  clearing.early = sorting.early = true;
  TSV_TRY(call.launch(clear_progress, clearing, reinterpret_cast<uint4 *>(words), cleared));
  TSV_TRY(call.launch(sort_by_place<Word>, sorting, sort));
  note_regime("a sort in one pass", sort.passes == 1);
  note_regime("a sort in several groups of parts", sort.part_groups > 0);
  if (sort.passes > 1 && !needed) {
    note_regime_if("a sort in several passes", call.stream, &sort.progress->disorder, true);
    note_regime_if("indices that are in order already", call.stream, &sort.progress->disorder,
                   false);
  }
  return TSV_OK;
}

} // namespace

tsv_status sort_indices(const Call &call, const Indices &indices, const Grouping &grouping,
                        Payload payload, const unsigned *needed) {
  return grouping.keys.wide ? launch_sort<uint64_t>(call, indices, grouping, payload, needed)
                            : launch_sort<uint32_t>(call, indices, grouping, payload, needed);
}

} // namespace tsv
