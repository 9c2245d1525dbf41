// index_add: picks a regime.
#include "common/regime.cuh"
#include "index/add.cuh"
#include "kernels.cuh"

#include <algorithm>
#include <cstring>

namespace tsv {
namespace {

constexpr int64_t kFewCells = 1 << 20;

// Copies all of x to out, for the regimes that visit only the destinations with an index.
tsv_status copy_old(const Call &call, const tsv_index_add_plan &plan, int width) {
  int64_t shape[TSV_MAX_PLAN_RANK] = {plan.index.size};
  std::copy(plan.shape + 1, plan.shape + plan.rank, shape + 1);
  return copy_slices(call, {sizeof(tsv_copy_plan), plan.rank, width, shape, plan.x, plan.out});
}

// Decides who moves the slices that no index names: the regime, if it visits them, or a copy now.
tsv_status settle_copying(const Call &call, const tsv_index_add_plan &plan, int width,
                          bool visits_all, IndexAdd &add) {
  if (plan.in_place || plan.index.size == 0) return TSV_OK;
  add.copies = visits_all;
  note_regime("index_add that copies as it goes", visits_all);
  note_regime("index_add that copies first", !visits_all);
  return visits_all ? TSV_OK : copy_old(call, plan, width);
}

void cut_columns(IndexAdd &add, const Slices<3> &slices, int word) {
  add.word = word;
  add.columns = slices.columns(word);
  add.inner_columns =
      slices.inner_columns(add.columns, add.slice_strides[kSource] != 0 ? kSource : kNew);
}

IndexAdd describe(const Call &call, const tsv_index_add_plan &plan, const Slices<3> &slices) {
  const bool wide = Grouping::is_wide(plan.index.count, plan.index.size);
  IndexAdd add = {};
  add.indices = indices_of(call, plan.index);
  add.x = address(plan.x);
  add.source = address(plan.source);
  add.out = address(plan.out);
  add.slice_strides = slices.strides(0);
  add.row_bytes = slices.row_bytes();
  add.dtype = plan.dtype;
  cut_columns(add, slices,
              slices.widest_word() == kVectorBytes && !wide ? kVectorBytes : slices.width);
  add.has_rows = add.columns.count * add.word == add.row_bytes;
  return add;
}

enum class Regime {
  kFew,     // up to 1,024 indices, sorted by each block for itself (add_few.cu)
  kBins,    // many 4-byte elements into a short axis (bins/)
  kLines,   // along an axis that is consecutive in the source (add_lines.cu)
  kCarried, // 4-byte rows, sorted with their keys (add_grouped.cu)
  kGrouped, // the rest (add_grouped.cu and add_rows.cu)
};

Regime pick_regime(const Call &call, const IndexAdd &add) {
  const int64_t count = add.indices.count, size = add.indices.size, columns = add.columns.count;
  if (count <= kFewIndices && count * columns <= kFewCells) return Regime::kFew;
  if (suits_bins(call, add)) return Regime::kBins;
  if (suits_lines(call, add)) return Regime::kLines;
  if (Grouping::is_wide(count, size)) return Regime::kGrouped;
  // For 4-byte rows, sort the values with the keys: gathering them afterwards would read 32 bytes
  // for each 4.
  if (columns == 1 && add.word == sizeof(uint32_t) && !add.indices.header) return Regime::kCarried;
  return Regime::kGrouped;
}

// The regimes that work from a grouping, which is made here unless the caller has one.
tsv_status group_and_add(const Call &call, const tsv_index_add_plan &plan, const Slices<3> &slices,
                         Regime regime, IndexAdd &add) {
  const int64_t count = plan.index.count, size = plan.index.size;
  add.carried = regime == Regime::kCarried;
  const Payload payload = {add.carried ? address<uint32_t>(plan.source) : nullptr,
                           stride(plan.source, 0)};

  char *bytes = address(plan.index.values), *run_sums = nullptr;
  if (!plan.index.grouped) TSV_TRY(call.scratch(grouping_bytes(count, size), &bytes));
  if (regime != Regime::kLines && count > kRun)
    TSV_TRY(call.scratch(run_sum_bytes(add), &run_sums));
  const Grouping grouping(bytes, count, size);
  if (!plan.index.grouped) {
    const unsigned *needs_sort = nullptr;
    if (regime != Regime::kLines && suits_order(add.indices, grouping)) {
      TSV_TRY(call.scratch(1, &add.findings));
      TSV_TRY(find_order(call, add.indices, grouping, add.findings));
      TSV_TRY(group_by_buckets(call, add, grouping));
      needs_sort = add.bucketed ? &add.findings->uneven : &add.findings->disorder;
    }
    TSV_TRY(group_indices(call, add.indices, grouping, payload, needs_sort));
  }
  note_regime("index_add from a plan", plan.index.grouped);
  note_regime("words carried through the sort", regime == Regime::kCarried);
  note_regime("runs of runs", regime != Regime::kLines && count > kRun * kRun);
  if (size == 0) return TSV_OK;
  TSV_TRY(settle_copying(call, plan, slices.width, grouping.dense, add));
  if (regime == Regime::kLines) return add_lines(call, add, grouping);
  TSV_TRY(suits_rows(add, slices, grouping) ? add_rows(call, add, slices, grouping, run_sums)
                                            : add_columns(call, add, grouping, run_sums));
  cut_columns(add, slices, slices.width); // the later levels work on single elements
  return add_run_sums(call, add, grouping, run_sums);
}

tsv_status add_slices(const Call &call, const tsv_index_add_plan &plan, int width,
                      uint64_t alpha_bits) {
  const Slices<3> slices = {plan.rank, plan.shape, width, {&plan.x, &plan.source, &plan.out}};
  IndexAdd add = describe(call, plan, slices);
  add.alpha_bits = alpha_bits;
  switch (const Regime regime = pick_regime(call, add)) {
  case Regime::kFew:
    TSV_TRY(
        settle_copying(call, plan, width, plan.index.size * add.columns.count <= kFewCells, add));
    return add_few(call, add);
  case Regime::kBins:
    TSV_TRY(settle_copying(call, plan, width, true, add));
    return add_bins(call, add);
  default: return group_and_add(call, plan, slices, regime, add);
  }
}

} // namespace

tsv_status index_add(const Call &call, const tsv_index_add_plan &plan) {
  return with_added(plan.dtype, [&](auto element) {
    using T = typename decltype(element)::type;
    const typename Arithmetic<T>::Sum one = 1;
    uint64_t alpha_bits = 0;
    std::memcpy(&alpha_bits, plan.alpha ? plan.alpha : &one, sizeof one);
    return add_slices(call, plan, sizeof(T), alpha_bits);
  });
}

} // namespace tsv
