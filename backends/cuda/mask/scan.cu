// Packs a mask into bits and counts them.
#include "common/block_scan.cuh"
#include "mask/scan.cuh"

#include "common/packed.cuh"
#include "common/regime.cuh"
#include "common/walk.cuh"
#include "kernels.cuh"

namespace tsv {
namespace {

using Piece = Packed<uint8_t, kVectorBytes>;
constexpr int kPiecesPerWord = kWordBits / kVectorBytes;
constexpr int kTotalThreads = 1024;

struct Mask {
  const uint8_t *data;
  int64_t step; // along a row
  Divider row_length;
  Walk<1> rows;

  __device__ bool is_dense_before(int64_t number) const {
    return rows.rank == 0 && step == 1 && number <= row_length.divisor;
  }

  // The truth of a piece from `number` on, a row at a time, and false past the end.
  __device__ uint32_t bits_from(int64_t number) const {
    int64_t row = row_length.wide(number), column = number - row * row_length.divisor;
    uint32_t bits = 0;
    for (int done = 0; done < kVectorBytes && row < rows.count; ++row, column = 0) {
      const int count = min(row_length.divisor - column, int64_t{kVectorBytes - done});
      const Piece piece = Piece::load(data + rows.at(row)[0] + column * step, step, 0, count);
      bits |= (truth_bits(piece) & low_bits(count)) << done;
      done += count;
    }
    return bits;
  }
};

// Neighbouring threads read neighbouring pieces.
__device__ void pack_pieces(const Mask &mask, int64_t first, uint16_t *bits) {
  if (!mask.is_dense_before(first + kChunkWords * kWordBits)) {
#pragma unroll 1
    for (int i = threadIdx.x; i < kChunkWords * kPiecesPerWord; i += kChunkWords)
      bits[i] = mask.bits_from(first + i * kVectorBytes);
    return;
  }
  const uint8_t *from = mask.data + first + threadIdx.x * kVectorBytes;
  Piece pieces[kPiecesPerWord];
#pragma unroll
  for (int i = 0; i < kPiecesPerWord; ++i)
    pieces[i] = Piece::load(from + i * kChunkWords * kVectorBytes, 1, 0, kVectorBytes);
#pragma unroll
  for (int i = 0; i < kPiecesPerWord; ++i)
    bits[i * kChunkWords + threadIdx.x] = truth_bits(pieces[i]);
}

// Where the number of selected places goes, if anywhere.
struct Count {
  int64_t *out;
  int64_t repeats;

  __device__ void write(uint64_t true_elements) const {
    if (out) *out = static_cast<int64_t>(true_elements) * repeats;
  }
};

// A block of 512 threads owns a chunk of 32,768 elements. Once those are packed into bits, a thread
// owns one word of 64, and a prefix sum counts the bits before it. A lone block also does the work
// of sum_chunks.
__global__ void __launch_bounds__(kChunkWords, 4)
    pack_chunks(const __grid_constant__ Mask mask, Scan scan, Count count) {
  __shared__ uint64_t words[kChunkWords];
  const int64_t first_word = int64_t{blockIdx.x} * kChunkWords;
  pack_pieces(mask, first_word * kWordBits, reinterpret_cast<uint16_t *>(words));
  __syncthreads();

  const uint64_t word = words[threadIdx.x];
  const BlockSums<uint32_t> sums = sum_over_block<uint32_t>(__popcll(word));
  const int64_t index = first_word + threadIdx.x, end = Scan::word_count(scan.elements);
  if (index < end) {
    scan.words[index] = word;
    scan.word_counts[index] = sums.before;
  }
  if (index == end - 1) scan.words[end] = 0;
  if (threadIdx.x > 0) return;
  scan.chunk_totals[blockIdx.x] = sums.total;
  if (gridDim.x > 1) return;
  scan.chunk_counts[0] = 0;
  count.write(sums.total);
}

// A thread owns a chunk. Each block adds up all earlier blocks' chunks for itself, which for any
// mask that fits in memory costs less than waiting for them.
__global__ void __launch_bounds__(kTotalThreads) sum_chunks(Scan scan, Count count) {
  await_previous_kernel();
  const int64_t first = int64_t{blockIdx.x} * kTotalThreads, chunk = first + threadIdx.x;
  const int64_t chunks = Scan::chunk_count(scan.elements);
  const uint32_t own = chunk < chunks ? scan.chunk_totals[chunk] : 0;
  uint64_t earlier = 0;
#pragma unroll 8
  for (int64_t i = threadIdx.x; i < first; i += kTotalThreads)
    earlier += scan.chunk_totals[i];
  const uint64_t before = sum_over_block(earlier).total + sum_over_block(own).before;
  if (chunk < chunks) scan.chunk_counts[chunk] = before;
  if (chunk == chunks - 1) count.write(before + own);
}

} // namespace

size_t scan_bytes(int64_t elements) { return Scan::bytes(elements); }

tsv_status mask_scan(const Call &call, const tsv_mask_scan_plan &plan) {
  const int inner = plan.rank - 1;
  Mask mask = {
      address<uint8_t>(plan.mask), stride(plan.mask, inner), Divider(plan.shape[inner]), {}};
  mask.rows.add_axes(plan.shape, 0, inner, plan.mask);
  const Scan scan(address(plan.scan), plan.elements);
  const Count count = {address<int64_t>(plan.count), plan.repeats};
  const int64_t chunks = Scan::chunk_count(plan.elements);
  TSV_TRY(call.launch(pack_chunks, {chunks, kChunkWords}, mask, scan, count));
  note_regime("a scan in one block", chunks == 1);
  note_regime("a scan of a strided mask", mask.rows.rank > 0 || mask.step != 1);
  if (chunks == 1) return TSV_OK;
  LaunchShape summing = {ceil_div(chunks, kTotalThreads), kTotalThreads};
  summing.early = true;
  return call.launch(sum_chunks, summing, scan, count);
}

} // namespace tsv
