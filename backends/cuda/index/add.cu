// index_add: picks a regime.
#include "index/add.cuh"
#include "kernels.cuh"

#include <algorithm>

namespace tsv {
namespace {

constexpr int64_t kFewCells = 1 << 20;
constexpr int64_t kWideRowBytes = 1024;

bool is_float(tsv_dtype dtype) { return dtype >= TSV_FLOAT16; }

// Copies all of x to out, for the regimes that visit only the destinations with an index.
tsv_status copy_old(const Call &call, const tsv_index_add_plan &plan, int width) {
  int order[TSV_MAX_PLAN_RANK];
  for (int axis = 0; axis < plan.rank; ++axis)
    order[axis] = axis;
  std::stable_sort(order, order + plan.rank, [&](int a, int b) {
    return std::abs(stride(plan.out, a)) > std::abs(stride(plan.out, b));
  });
  int64_t shape[TSV_MAX_PLAN_RANK] = {1}, from[TSV_MAX_PLAN_RANK] = {}, to[TSV_MAX_PLAN_RANK] = {};
  int last = 0;
  for (int i = 0; i < plan.rank; ++i) {
    const int axis = order[i];
    const int64_t extent = axis == 0 ? plan.index.size : plan.shape[axis];
    if (extent == 1) continue;
    const int64_t x_stride = stride(plan.x, axis), out_stride = stride(plan.out, axis);
    const bool merges = from[last] == x_stride * extent && to[last] == out_stride * extent;
    if (shape[last] > 1 && !merges) shape[++last] = 1;
    shape[last] *= extent;
    from[last] = x_stride;
    to[last] = out_stride;
  }
  tsv_copy_plan copying = {sizeof copying, last + 1, width, shape, plan.x, plan.out};
  copying.source.strides = from;
  copying.out.strides = to;
  return copy(call, copying);
}

void cut_columns(IndexAdd &add, const Slices<3> &slices, int parts) {
  add.parts = parts;
  add.part_bytes = slices.row_bytes() / parts;
  add.columns = slices.columns(add.word, parts);
  add.inner_columns =
      slices.inner_columns(add.columns, add.slice_strides[kSource] != 0 ? kSource : kNew);
}

tsv_status add_slices(const Call &call, const tsv_index_add_plan &plan, int width,
                      uint64_t alpha_bits) {
  const int64_t count = plan.index.count, size = plan.index.size;
  const Slices<3> slices = {plan.rank, plan.shape, width, {&plan.x, &plan.source, &plan.out}};
  IndexAdd add = {};
  add.indices = indices_of(call, plan.index);
  add.x = address(plan.x);
  add.source = address(plan.source);
  add.out = address(plan.out);
  add.slice_strides = slices.strides(0);
  const bool wide = Grouping::is_wide(count, size);
  add.word = slices.widest_word() == kVectorBytes && !wide ? kVectorBytes : width;
  add.dtype = plan.dtype;
  add.alpha_bits = alpha_bits;
  cut_columns(add, slices, 1);

  const auto settle_copying = [&](bool visits_all) {
    add.copies = !plan.in_place && visits_all && size > 0;
    return plan.in_place || visits_all || size == 0 ? TSV_OK : copy_old(call, plan, width);
  };
  if (count <= kFewIndices && (count * add.columns.count <= kFewCells || size == 0)) {
    TSV_TRY(settle_copying(size * add.columns.count <= kFewCells));
    return add_few(call, add);
  }
  if (suits_bins(call, add)) {
    TSV_TRY(settle_copying(true));
    return add_bins(call, add);
  }

  const bool lines = suits_lines(call, add);
  const bool halves = add.word == kVectorBytes && is_float(plan.dtype) &&
                      slices.row_bytes() >= kWideRowBytes && slices.row_bytes() % 32 == 0;
  if (halves) cut_columns(add, slices, 2);
  // Lone words are dearer to fetch from their positions than to carry through the sort.
  add.carried =
      add.columns.count == 1 && add.word == sizeof(uint32_t) && !plan.index.grouped && !wide;
  const Cargo cargo = {add.carried ? address<uint32_t>(plan.source) : nullptr,
                       stride(plan.source, 0)};
  char *bytes = address(plan.index.values), *run_sums = nullptr;
  if (!plan.index.grouped) TSV_TRY(call.scratch(grouping_bytes(count, size), &bytes));
  if (!lines && count > kRun) TSV_TRY(call.scratch(run_sum_bytes(add), &run_sums));
  const Grouping grouping(bytes, count, size);
  if (!plan.index.grouped) TSV_TRY(group_indices(call, add.indices, grouping, cargo));
  if (size == 0) return TSV_OK;
  TSV_TRY(settle_copying(grouping.dense));
  return lines ? add_lines(call, add, grouping) : add_grouped(call, add, grouping, run_sums);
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
