// A gather of long rows that are read several times each, from a table larger than L2.
//
// The indices are sorted by place first, unless an index plan has done so. The copies of one row
// are then made together, and it comes from memory once.
#include "common/packed.cuh"
#include "index/gather.cuh"
#include "index/grouping.cuh"
#include "kernels.cuh"

namespace tsv::gathering {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kLeastRowBytes = 3072; // beside shorter rows, the sort costs more than it saves
constexpr int kEntries = kPerVector<uint32_t>; // of the grouping, for each thread

// The part of an output row that lies in one aligned vector. Vector 0 begins the row's first
// sector.
template <typename Word>
struct Window {
  using Vector = Packed<Word, kPerVector<Word>>;
  Word *out;
  int begin;       // its offset in the row, in words
  int first, last; // the range of its words that lie inside the row

  __device__ Window(const Gather &gather, uint32_t row, int vector) {
    out = reinterpret_cast<Word *>(gather.out + row * gather.slice_strides[kOut]);
    const int skew = reinterpret_cast<uintptr_t>(out) % kSectorBytes / sizeof(Word);
    begin = vector * Vector::kCount - skew;
    first = max(-begin, 0);
    last = min(static_cast<int>(gather.columns.count) - begin, Vector::kCount);
  }

  __device__ Vector load(const char *row) const {
    return Vector::load(reinterpret_cast<const Word *>(row) + begin, 1, first, last);
  }
  __device__ void store(const Vector &vector) const { vector.store(out + begin, first, last); }
};

using Entries = Pack<uint32_t, kEntries>;

__device__ Entries load_entries(const Integers &list, int64_t batch) {
  return same_bits<Entries>(__ldg(static_cast<const uint4 *>(list.data) + batch));
}

// A thread copies one 16-byte vector of the row for each of the sorted entries [first, first + 4).
// Padding and bad indices have no entry. So the thread also checks the indices [first, first + 4)
// in their original order (`marks`), and fills its vector of the output rows of such indices.
template <typename Word>
__global__ void __launch_bounds__(kThreads)
    gather_by_place(const __grid_constant__ Gather gather, const Grouping grouping,
                    const Divider vectors) {
  using Vector = typename Window<Word>::Vector;
  await_previous_kernel();
  const uint32_t count = grouping.count, size = grouping.size;
  const bool usable = gather.indices.usable();
  const int64_t cells = ceil_div(grouping.count, kEntries) * vectors.divisor;
  for (int64_t cell = thread_number(); cell < cells; cell += thread_count()) {
    const int64_t batch = vectors.wide(cell);
    const int vector = static_cast<int>(cell - batch * vectors.divisor);
    const uint32_t first = static_cast<uint32_t>(batch) * kEntries;
    Entries marks = {};
    if (usable) {
      const Entries places = load_entries(grouping.keys, batch);
      const Entries rows = load_entries(grouping.positions, batch);
      marks = load_entries(grouping.snapshot, batch);
      const auto exists = [&](int k) { return places.of[k] < size && rows.of[k] < count; };
      Vector moved[kEntries];
#pragma unroll
      for (int k = 0; k < kEntries; ++k)
        if (exists(k))
          moved[k] = Window<Word>(gather, rows.of[k], vector)
                         .load(gather.x + places.of[k] * gather.slice_strides[kX]);
#pragma unroll
      for (int k = 0; k < kEntries; ++k)
        if (exists(k)) Window<Word>(gather, rows.of[k], vector).store(moved[k]);
    }
#pragma unroll
    for (int k = 0; k < kEntries; ++k) {
      if (first + k >= count || (usable && marks.of[k] < size)) continue;
      const bool bad = !usable || marks.of[k] == static_cast<uint32_t>(kBadPlace);
      Window<Word>(gather, first + k, vector).store(gather.missing<Vector>(bad));
    }
  }
}

} // namespace

bool suits_grouped(const Call &call, const Gather &gather) {
  const int64_t size = gather.indices.size, count = gather.indices.count;
  const int64_t row_bytes = gather.row_bytes();
  return gather.has_rows() && gather.word > 1 && row_bytes >= kLeastRowBytes &&
         row_bytes <= INT32_MAX / 2 && !Grouping::is_wide(count, size) && count / 2 >= size &&
         size * row_bytes > call.device.l2_bytes;
}

tsv_status gather_grouped(const Call &call, const tsv_indices &index, const Gather &gather) {
  char *bytes = address(index.values);
  if (!index.grouped) TSV_TRY(call.scratch(grouping_bytes(index.count, index.size), &bytes));
  const Grouping grouping(bytes, index.count, index.size);
  if (!index.grouped) TSV_TRY(sort_indices(call, gather.indices, grouping, {}, nullptr));

  const bool skewed =
      (reinterpret_cast<intptr_t>(gather.out) | gather.slice_strides[kOut]) % kSectorBytes != 0;
  const int64_t span = gather.row_bytes() + (skewed ? kSectorBytes - gather.word : 0);
  const int64_t vectors = ceil_div(span, kSectorBytes) * (kSectorBytes / kVectorBytes);
  const LaunchShape shape = {ceil_div(ceil_div(index.count, kEntries) * vectors, kThreads),
                             kThreads};
  const auto kernel = gather.word == 2   ? gather_by_place<uint16_t>
                      : gather.word == 4 ? gather_by_place<uint32_t>
                      : gather.word == 8 ? gather_by_place<uint64_t>
                                         : gather_by_place<uint4>;
  return call.launch(kernel, early(shape), gather, grouping, Divider(vectors));
}

} // namespace tsv::gathering
