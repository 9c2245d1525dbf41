#include "reduce/terms.cuh"

#include "common/regime.cuh"

#include <algorithm>
#include <array>

namespace tsv::terms {
namespace {

constexpr int kThreads = 256;
constexpr int64_t kLeastReadsOfASlice = 4;

int width_of(tsv_dtype dtype) {
  if (dtype == TSV_NO_DTYPE) return 0;
  int width = 0;
  with_added(dtype, [&](auto element) {
    width = sizeof(typename decltype(element)::type);
    return TSV_OK;
  });
  return width;
}

std::array<const tsv_operand *, kOperands> operands_of(const tsv_terms_plan &plan) {
  return {&plan.a,   &plan.b,   &plan.c,   &plan.winner,
          &plan.max, &plan.sum, &plan.out, &plan.second_out};
}

Indices indices_or_identity(const Call &call, const tsv_indices &index, int64_t count) {
  if (index.values.strides) return indices_of(call, index);
  return {{}, 0, count, count, TSV_NEGATIVE_ERROR, nullptr, call.faults};
}

__device__ float load_weight(const Operand &weights, int64_t i) {
  const char *at = weights.data + i * weights.row_bytes;
  if (!weights.present()) return 1;
  if (weights.dtype == TSV_FLOAT16) return *reinterpret_cast<const __half *>(at);
  if (weights.dtype == TSV_BFLOAT16) return *reinterpret_cast<const __nv_bfloat16 *>(at);
  return *reinterpret_cast<const float *>(at);
}

struct alignas(8) WeightedRow {
  int32_t row;
  float weight;
};

// A thread puts one term's row beside its weight, so that one random read fetches both.
__global__ void __launch_bounds__(kThreads)
    pair_rows_with_weights(const __grid_constant__ Indices index, const Operand weights,
                           WeightedRow *pairs) {
  const IndexReader reader(index);
  for (int64_t i = thread_number(); i < index.count; i += thread_count()) {
    const float weight = load_weight(weights, i);
    pairs[i] = {static_cast<int32_t>(reader.row(index.value(i), i)), weight};
  }
}

// A thread fetches one entry's row. Without `pairs`, it also checks one index.
__global__ void __launch_bounds__(kThreads)
    fetch_rows_by_entry(const __grid_constant__ Indices index, const Integers positions,
                        const WeightedRow *pairs, const Operand weights, const Sorted sorted) {
  const IndexReader reader(index);
  for (int64_t entry = thread_number(); entry < index.count; entry += thread_count()) {
    const int64_t given = positions[entry], i = within(given, index.count) ? given : 0;
    int64_t row;
    float weight;
    if (pairs) {
      const WeightedRow pair = pairs[i];
      row = pair.row;
      weight = pair.weight;
    } else {
      int64_t values[2];
      reader.load({i, entry}, values);
      weight = load_weight(weights, i);
      reader.row(values[1], entry); // an index whose term has no group is not among the entries
      row = reader.row(values[0], i, false);
    }
    sorted.rows.set(entry, row);
    if (sorted.weights) sorted.weights[entry] = row >= 0 ? weight : row == kNowhere ? 0 : NAN;
  }
}

} // namespace

Terms describe(const Call &call, const tsv_terms_plan &plan) {
  const tsv_dtype adding =
      plan.dtype == TSV_FLOAT16 || plan.dtype == TSV_BFLOAT16 ? TSV_FLOAT32 : plan.dtype;
  const tsv_dtype second = plan.reduce == TSV_REDUCE_LOGSUMEXP ? adding : TSV_INT64;
  const tsv_dtype dtypes[kOperands] = {plan.dtype, plan.b_dtype, plan.c_dtype,   TSV_INT64,
                                       adding,     adding,       plan.out_dtype, second};
  Terms terms = {};
  terms.count = plan.shape[0];
  terms.a_index = indices_or_identity(call, plan.a_index, terms.count);
  terms.other_index = indices_or_identity(call, plan.other_index, terms.count);
  const auto operands = operands_of(plan);
  for (int k = 0; k < kOperands; ++k) {
    const tsv_operand &given = *operands[k];
    const int width = width_of(dtypes[k]);
    terms.of[k] = {address(given), stride(given, 0) * width, stride(given, plan.rank - 1) * width,
                   given.strides ? dtypes[k] : TSV_NO_DTYPE};
  }
  terms.dtype = plan.dtype;
  terms.formula = plan.formula;
  terms.reduce = plan.reduce;
  return terms;
}

void cut_columns(Terms &terms, const tsv_terms_plan &plan, int end, int vector) {
  const auto operands = operands_of(plan);
  for (int axis = 1; axis < end; ++axis) {
    const int step = axis == plan.rank - 1 ? vector : 1;
    Offsets<kOperands> bytes;
    for (int k = 0; k < kOperands; ++k)
      bytes.of[k] = stride(*operands[k], axis) * width_of(terms.of[k].dtype) * step;
    terms.columns.add(plan.shape[axis] / step, bytes);
  }
}

bool has_vector_strides(const Terms &terms, const tsv_terms_plan &plan, int vector) {
  const int last = plan.rank - 1;
  const bool is_softmax = plan.formula >= TSV_FORMULA_SOFTMAX;
  if (!has_short_indices(terms)) return false;
  if (plan.shape[last] % vector != 0 || !(terms.of[kA].present() || is_softmax)) return false;
  const auto operands = operands_of(plan);
  for (int k = 0; k < kOperands; ++k) {
    const bool may_repeat =
        k == kOut ? plan.summed > 0 : (k == kB || k == kC || k == kSum) && !is_softmax;
    const int64_t step = stride(*operands[k], last);
    if (!terms.of[k].present() || (step == 0 && may_repeat)) continue;
    if (step != 1) return false;
    for (int axis = 0; axis < last; ++axis)
      if (stride(*operands[k], axis) % vector != 0) return false;
  }
  return true;
}

bool has_vector_addresses(const Terms &terms, int vector) {
  return std::all_of(terms.of, terms.of + kOperands, [&](const Operand &operand) {
    const int64_t alignment = std::min<int64_t>(operand.last_bytes * vector, kVectorBytes);
    return alignment == 0 || reinterpret_cast<uintptr_t>(operand.data) % alignment == 0;
  });
}

int64_t inner_columns(const Terms &terms, OperandName name) {
  const int64_t row_bytes = std::abs(terms.of[name].row_bytes);
  int64_t inner = 1;
  for (int axis = terms.columns.rank - 1; axis >= 0; --axis) {
    if (row_bytes != 0 && std::abs(terms.columns.axes[axis].strides[name]) >= row_bytes) break;
    inner *= terms.columns.axes[axis].extent.divisor;
  }
  return inner;
}

int64_t slab_bytes(const Call &call, const Indices &index, const Operand &table,
                   int64_t slice_bytes) {
  const int64_t size = index.size, cached = call.device.l2_bytes * 3 / 5;
  if (index.count / kLeastReadsOfASlice < size || size * slice_bytes <= 2 * cached) return 0;
  // Otherwise each slab would fetch parts of lines that belong to its neighbours.
  if ((table.row_bytes | slice_bytes) % kLineBytes != 0) return 0;
  int64_t bytes = std::min(cached / size / kLineBytes * kLineBytes, slice_bytes);
  while (bytes > 0 && slice_bytes % bytes != 0)
    bytes -= kLineBytes;
  return bytes < slice_bytes ? bytes : 0;
}

tsv_status sort_by_entry(const Call &call, const Grouping &grouping, const Indices &index,
                         const Operand *weights, Sorted *sorted) {
  const int64_t count = index.count;
  const LaunchShape shape = {ceil_div(count, kThreads), kThreads};
  const bool wide = index.size > INT32_MAX;
  // Units of 8 bytes: the rows and the weights, and then the pairs.
  const bool pairs_up = weights && weights->present() && index.values.data;
  WeightedRow *block, *pairs = nullptr;
  TSV_TRY(call.scratch(pairs_up          ? 2 * count
                       : weights || wide ? count
                                         : ceil_div(count, 2),
                       &block));
  *sorted = {{block, wide}, weights ? reinterpret_cast<float *>(block) + count : nullptr};
  if (pairs_up) {
    pairs = block + count;
    TSV_TRY(call.launch(pair_rows_with_weights, shape, index, *weights, pairs));
  }
  return call.launch(fetch_rows_by_entry, shape, index, grouping.positions, pairs,
                     weights ? *weights : Operand{}, *sorted);
}

} // namespace tsv::terms
