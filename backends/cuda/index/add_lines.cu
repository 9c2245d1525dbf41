// index_add along an axis that is consecutive in the source, whose lines fit in shared memory.
#include "index/add.cuh"
#include "index/staging.cuh"

#include <algorithm>

namespace tsv {
namespace {

constexpr int kThreads = 1024;
constexpr int kLongRun = 24; // beyond which it pays to look far ahead

__host__ __device__ int64_t table_bytes(const Indices &indices) {
  return (indices.count + indices.size + 1) * sizeof(uint16_t);
}

// A block keeps the grouping in shared memory, and stages there the source's line of every few
// columns in turn. A thread owns every few destinations of that line.
template <typename T>
__global__ void __launch_bounds__(kThreads, 2)
    add_staged_lines(const __grid_constant__ IndexAdd add, const Grouping grouping) {
  using S = Share<T, 1>;
  using Word = typename S::Word;
  extern __shared__ uint4 memory[];
  const int count = static_cast<int>(grouping.count), size = static_cast<int>(grouping.size);
  uint16_t *starts = reinterpret_cast<uint16_t *>(memory + staged_bytes<T>(count) / kVectorBytes);
  uint16_t *positions = starts + size + 1;
  const bool usable = add.indices.usable();
  for (int i = threadIdx.x; i <= size; i += blockDim.x)
    starts[i] = usable && within(grouping.starts[i], count + 1) ? grouping.starts[i] : 0;
  for (int i = threadIdx.x; i < count && usable; i += blockDim.x)
    positions[i] = within(grouping.positions[i], count) ? grouping.positions[i] : 0;

  for (int64_t column = blockIdx.x; column < add.columns.count; column += gridDim.x) {
    const Column at = add.columns.at(column);
    const Word *line =
        stage_line(reinterpret_cast<const Word *>(add.source + at[kSource]), count, memory);
    for (int i = threadIdx.x * 8; i < size && add.x; i += blockDim.x * 8)
      prefetch(add.x + at[kOld] + i * add.slice_strides[kOld]);
    typename S::Word next = S::load_old(add, at, min(size - 1, static_cast<int>(threadIdx.x)));
    await_line();
    const auto add_entries = [&](typename S::Sums &sums, int first, int length) {
      if (length > kLongRun)
        return in_batches<8>(
            length, [&](int64_t k) { return positions[first + static_cast<int>(k)]; },
            [&](unsigned i) { return line[i]; }, [&](Word word) { S::add_terms(add, sums, word); });
#pragma unroll 1
      for (int entry = first; entry < first + length; entry += 2) {
        const bool pair = entry + 1 < first + length;
        const Word a = line[positions[entry]], b = pair ? line[positions[entry + 1]] : Word{};
        S::add_terms(add, sums, a);
        if (pair) S::add_terms(add, sums, b);
      }
    };
    for (int destination = threadIdx.x; destination < size; destination += blockDim.x) {
      const typename S::Word old = next;
      if (destination + blockDim.x < size) next = S::load_old(add, at, destination + blockDim.x);
      const int begin = starts[destination], end = starts[destination + 1];
      if (add.copies || begin < end)
        S::store(add, at, destination, S::sum_alone(old, begin, end, add_entries));
    }
    __syncthreads();
  }
}

int64_t shared_bytes(const IndexAdd &add) {
  return staged_bytes<uint8_t>(add.indices.count * add.word) + table_bytes(add.indices);
}

} // namespace

bool suits_lines(const Call &call, const IndexAdd &add) {
  const int64_t count = add.indices.count, size = add.indices.size;
  return add.word < kVectorBytes && add.slice_strides[kSource] == add.word && count >= kRun &&
         count <= UINT16_MAX && size <= 4 * count &&
         shared_bytes(add) <= call.device.shared_bytes &&
         add.columns.count >= call.device.multiprocessors / 2;
}

tsv_status add_lines(const Call &call, const IndexAdd &add, const Grouping &grouping) {
  const int64_t bytes = shared_bytes(add);
  const int64_t fitting =
      std::max<int64_t>(call.device.shared_bytes / (bytes + kReservedSharedBytes), 1);
  const int threads = fitting >= 8 ? kThreads / 4 : fitting >= 4 ? kThreads / 2 : kThreads;
  const int64_t resident = std::min<int64_t>(fitting, 2 * kThreads / threads);
  const int64_t blocks = std::min(add.columns.count, resident * call.device.multiprocessors);
  return with_added(add.dtype, [&](auto element) {
    return call.launch(add_staged_lines<typename decltype(element)::type>,
                       {blocks, threads, static_cast<size_t>(bytes)}, add, grouping);
  });
}

} // namespace tsv
