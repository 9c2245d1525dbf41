#include "ops/reduce/terms.h"

#include "core/layout.h"

#include <math.h>

tsv_status tsv_read_term_index(operation *op, const char *name, const DLTensor *given, int64_t size,
                               tsv_negative negative, term_index *index) {
  index->size = size;
  index->negative = negative;
  const dtype_set types = is_plan(op, given) ? ONLY(TSV_UINT8) : INDEX_TYPES;
  TSV_TRY(tsv_input(op, name, given, types, &index->values));
  return tsv_check_rank(op, &index->values, 1);
}

tsv_status tsv_check_term_count(const operation *op, const term_index *index, int64_t count) {
  const view *values = &index->values;
  TSV_TRY(check_count(op, count));
  if (!is_grouped(values)) return tsv_check_shape(op, values, 1, &count);
  const size_t bytes = op->device->backend->grouping_bytes(count, index->size);
  if (values->count == (int64_t)bytes) return tsv_check_opaque(op, values, bytes);
  return REFUSE(op, TSV_ERROR_VALUE,
                "the plan given as %s was not made for %" PRId64 " indices and an axis of %" PRId64,
                values->name, count, index->size);
}

tsv_status tsv_read_negative(const operation *op, const tsv_index_options *given,
                             tsv_negative *negative) {
  tsv_index_options options;
  TSV_TRY(read_struct(op->call.operation, "options", given, &options, sizeof options));
  TSV_TRY(tsv_check_unset(op, "alpha", options.alpha));
  *negative = options.negative;
  return check_negative_rule(op, options.negative);
}

tsv_status tsv_reshaped(const operation *op, const view *like, tsv_dtype dtype, int axis,
                        int64_t extent, view *result) {
  int64_t shape[TSV_MAX_PLAN_RANK];
  const int rank = like->rank;
  memcpy(shape, like->shape, (size_t)rank * sizeof *shape);
  shape[axis] = extent;
  tsv_immediate_view(result, dtype, NULL);
  result->name = "the terms";
  return tsv_set_shape(op->call.operation, result, rank, shape);
}

tsv_status tsv_group_table(operation *op, const view *space, int axis, int64_t size, view *table) {
  TSV_TRY(tsv_reshaped(op, space, computing_type(space->dtype), axis, size, table));
  return tsv_move_to_scratch(op, table);
}

static const view *or_absent(const view *tensor) { return tensor ? tensor : &tsv_absent; }

static tsv_indices indices_of(const term_index *index, int64_t count) {
  if (!index || !index->values.present) return (tsv_indices){.count = count, .size = count};
  return describe_indices(&index->values, count, index->size, index->negative);
}

static bool is_summed_axis(const terms *given, const view *out, int axis) {
  return axis != given->axis && given->space->shape[axis] > 1 &&
         extent_within(out, given->space->rank, axis) == 1;
}

static tsv_status run_terms(operation *op, tsv_kernel kernel, const terms *given, tsv_reduce reduce,
                            const view *out, const view *second_out) {
  const view *const views[] = {out,
                               or_absent(second_out),
                               or_absent(given->a),
                               or_absent(given->b),
                               or_absent(given->c),
                               or_absent(given->winner),
                               or_absent(given->max),
                               or_absent(given->sum)};
  const view *space = given->space;
  view kept = *space;
  for (int axis = 0; axis < space->rank; axis++)
    if (is_summed_axis(given, out, axis)) kept.shape[axis] = 1;
  layout axes;
  tsv_lay_out(&axes, &kept, (layout_rules){.has_axis = true, .axis = given->axis}, 8, views);
  const int kept_rank = axes.rank;
  for (int axis = 0; axis < space->rank; axis++)
    if (is_summed_axis(given, out, axis))
      axes.rank = append_axis_of(&axes, axes.rank, kept_rank, space, axis, 8, views);

  const tsv_terms_plan plan = {.struct_size = sizeof plan,
                               .rank = axes.rank,
                               .summed = axes.rank - kept_rank,
                               .shape = axes.shape,
                               .a_index = indices_of(given->a_index, axes.shape[0]),
                               .other_index = indices_of(given->other_index, axes.shape[0]),
                               .out = axes.operands[0],
                               .second_out = axes.operands[1],
                               .a = axes.operands[2],
                               .b = axes.operands[3],
                               .c = axes.operands[4],
                               .winner = axes.operands[5],
                               .max = axes.operands[6],
                               .sum = axes.operands[7],
                               .dtype = space->dtype,
                               .b_dtype = views[3]->present ? views[3]->dtype : space->dtype,
                               .c_dtype = views[4]->present ? views[4]->dtype : space->dtype,
                               .out_dtype = out->dtype,
                               .formula = given->formula,
                               .reduce = reduce,
                               .named_only = given->named_only};
  return run_kernel(op, kernel, space->dtype, &plan);
}

/* Indices are checked even where there is nothing to compute: a 1 is written for each term. */
__attribute__((noinline)) static tsv_status check_only(operation *op, const terms *given) {
  const int64_t count = given->space->shape[given->axis];
  if (count == 0) return TSV_OK;
  view ones;
  tsv_immediate_view(&ones, TSV_FLOAT32, NULL);
  TSV_TRY(tsv_set_shape(op->call.operation, &ones, 1, &count));
  TSV_TRY(tsv_move_to_scratch(op, &ones));
  const terms plain = {.formula = TSV_FORMULA_SHARE,
                       .space = &ones,
                       .a_index = given->a_index,
                       .other_index = given->other_index};
  return run_terms(op, TSV_KERNEL_MAP_TERMS, &plain, TSV_REDUCE_SUM, &ones, NULL);
}

tsv_status tsv_map_terms(operation *op, const terms *given, const view *out) {
  if (given->space->count > 0)
    return run_terms(op, TSV_KERNEL_MAP_TERMS, given, TSV_REDUCE_SUM, out, NULL);
  TSV_TRY(check_only(op, given));
  return tsv_run_zero(op, out);
}

__attribute__((noinline)) static tsv_status make_plan(operation *op, term_index *index) {
  const view *values = &index->values;
  TSV_TRY(tsv_require_kernel(op, TSV_KERNEL_INDEX_GROUP, values->dtype));
  const int64_t bytes = (int64_t)op->device->backend->grouping_bytes(values->count, index->size);
  view grouping;
  tsv_immediate_view(&grouping, TSV_UINT8, NULL);
  TSV_TRY(tsv_set_shape(op->call.operation, &grouping, 1, &bytes));
  TSV_TRY(tsv_move_to_scratch(op, &grouping));
  const tsv_index_group_plan plan = {.struct_size = sizeof plan,
                                     .index = indices_of(index, values->count),
                                     .grouping = operand_of(&grouping, grouping.strides)};
  TSV_TRY(run_kernel(op, TSV_KERNEL_INDEX_GROUP, values->dtype, &plan));
  index->values = grouping;
  return TSV_OK;
}

__attribute__((noinline)) static tsv_status fill(operation *op, const view *out, double value) {
  if (out->count == 0) return TSV_OK;
  scalar converted;
  view source;
  TSV_TRY(tsv_convert_scalar(op->call.operation, "a result", &value, TSV_FLOAT64, out->dtype,
                             &converted));
  tsv_immediate_view(&source, out->dtype, &converted);
  return tsv_run_copy(op, &source, out);
}

tsv_status tsv_reduce_terms(operation *op, const terms *given, tsv_reduce reduce, const view *out,
                            const view *second_out) {
  if (out->count == 0) return check_only(op, given);
  if (given->space->count == 0) {
    if (given->named_only) return TSV_OK;
    TSV_TRY(fill(op, out, reduce == TSV_REDUCE_LOGSUMEXP ? -INFINITY : 0));
    return fill(op, or_absent(second_out), -1);
  }
  if (!is_grouped(&given->other_index->values)) TSV_TRY(make_plan(op, given->other_index));
  return run_terms(op, TSV_KERNEL_REDUCE_TERMS, given, reduce, out, second_out);
}
