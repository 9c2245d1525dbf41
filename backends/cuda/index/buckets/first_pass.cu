// Sorts each tile of the indices by bucket.
#include "common/short_divider.cuh"
#include "index/buckets/buckets.cuh"
#include "index/staging.cuh"

namespace tsv::bucketing {
namespace {

constexpr int kSamples = 4 * kThreads;

// One block counts some neighbouring indices, which spares most uneven ones the first pass.
__global__ void __launch_bounds__(kThreads)
    sample_buckets(const __grid_constant__ Indices indices, const Buckets buckets) {
  extern __shared__ uint4 memory[];
  await_previous_kernel();
  if (!buckets.findings->disorder) return;
  int *counts = reinterpret_cast<int *>(memory), most = 0;
  for (int bucket = threadIdx.x; bucket < buckets.count; bucket += kThreads)
    counts[bucket] = 0;
  __syncthreads();
  in_batches<kSamples / kThreads>(
      kSamples / kThreads, [&](int64_t k) { return indices.value(k * kThreads + threadIdx.x); },
      [&](int64_t value) {
        const int64_t place = indices.place(value);
        if (place != kNowhere) most = max(most, atomicAdd(&counts[buckets.span.narrow(place)], 1));
      });
  const bool uneven = __syncthreads_or(most > buckets.most_of(kSamples));
  if (threadIdx.x == 0) buckets.findings->uneven = uneven;
}

// Writes the first `count` rows of a sorted tile, in the widest words that are aligned.
template <typename Word = uint4>
__device__ void move_rows(const Label *labels, int count, int row_bytes, const char *rows,
                          char *to) {
  if constexpr (sizeof(Word) > 1)
    if ((row_bytes | past_vector(rows)) % sizeof(Word) != 0)
      return move_rows<WordOf<sizeof(Word) / 2>>(labels, count, row_bytes, rows, to);
  const int words = row_bytes / sizeof(Word);
  const ShortDivider row_of(words);
#pragma unroll 4
  for (int i = threadIdx.x; i < count * words; i += kThreads) {
    const int origin = i + labels[row_of(i)].to_origin * words;
    reinterpret_cast<Word *>(to)[i] = reinterpret_cast<const Word *>(rows)[origin];
  }
}

// Turns places into buckets, and keeps the destinations in those, two in a register.
__device__ void split_places(const Buckets &buckets, int64_t size, int items,
                             unsigned (&entries)[kItems], unsigned (&destinations)[kItems / 2]) {
  each_item<kItems>(items, [&](int item) {
    const unsigned place = entries[item], bucket = buckets.span.narrow(place);
    const unsigned destination = place - bucket * static_cast<unsigned>(buckets.span.divisor);
    unsigned &pair = destinations[item / 2];
    pair = item % 2 ? pair | destination << 16 : destination;
    hide_value(pair);
    entries[item] = place < static_cast<unsigned>(size) ? bucket : buckets.count;
  });
}

// Puts each of the thread's labels in its place, with low(item) for its first field.
template <typename Low>
__device__ void stage_labels(Label *labels, int items, const unsigned (&places)[kItems],
                             const unsigned (&destinations)[kItems / 2], Low low) {
  each_item<kItems>(items, [&](int item) {
    reinterpret_cast<uint32_t *>(labels)[places[item]] =
        __byte_perm(low(item), destinations[item / 2], item % 2 ? 0x7610 : 0x5410);
  });
}

// The block sorts one tile, a warp ranks consecutive entries of it, and a thread holds a few.
__device__ void sort_tile(const Indices &indices, const Buckets &buckets, int number) {
  extern __shared__ uint4 memory[];
  const int items = buckets.tile_items, first = first_entry(items);
  const int64_t tile = int64_t{number} * buckets.tile_length();
  const int length = static_cast<int>(min(indices.count - tile, int64_t{buckets.tile_length()}));
  unsigned entries[kItems], destinations[kItems / 2];
  bool uneven =
      load_places(indices, tile + first, items, min(length - first, items * kWarp), entries);
  const char *rows =
      stage_line(buckets.source + tile * buckets.row_bytes, length * buckets.row_bytes,
                 memory + buckets.tile_bytes() / kVectorBytes);
  split_places(buckets, indices.size, items, entries, destinations);

  const uint16_t *begins = sort_entries(buckets.count, items, entries);
  const int most = buckets.most_of(buckets.tile_length());
  for (int bucket = threadIdx.x; bucket < buckets.count; bucket += kThreads)
    uneven |= begins[bucket + 1] - begins[bucket] > most;
  copy_vectors(buckets.begins + int64_t{number} * buckets.begins_per_tile(), memory,
               count_vectors(buckets.count));
  __pipeline_wait_prior(0);
  if (uneven) buckets.findings->uneven = true;
  if (__syncthreads_or(uneven)) return;

  Label *labels = reinterpret_cast<Label *>(memory);
  const uint16_t *halves = reinterpret_cast<const uint16_t *>(rows) + first;
  if (buckets.payload_kind == PayloadKind::kHalves)
    stage_labels(labels, items, entries, destinations,
                 [&](int item) { return halves[item * kWarp]; });
  else
    stage_labels(labels, items, entries, destinations,
                 [&](int item) { return first + item * kWarp - entries[item]; });
  __syncthreads();
  copy_vectors(buckets.labels + tile, memory, ceil_div(length, kPerVector<Label>));
  if (buckets.moved)
    move_rows(labels, length, buckets.row_bytes, rows, buckets.moved + tile * buckets.row_bytes);
}

__global__ void __launch_bounds__(kThreads, 1)
    sort_tiles_by_bucket(const __grid_constant__ Indices indices,
                         const __grid_constant__ Buckets buckets) {
  await_previous_kernel();
  for (int tile = blockIdx.x; tile < buckets.tiles && !buckets.abandoned(); tile += gridDim.x)
    sort_tile(indices, buckets, tile);
}

} // namespace

tsv_status sort_tiles(const Call &call, const Indices &indices, const Buckets &buckets) {
  TSV_TRY(call.launch(sample_buckets, early({1, kThreads, buckets.count * sizeof(int)}), indices,
                      buckets));
  const size_t shared_bytes =
      buckets.tile_bytes() + staged_bytes<char>(buckets.tile_length() * buckets.row_bytes);
  return call.launch(sort_tiles_by_bucket, pass_shape(call, buckets.tiles, shared_bytes), indices,
                     buckets);
}

} // namespace tsv::bucketing
