#include "ops/steps.h"

#include "core/layout.h"

const view tsv_absent = {.name = "nothing"};

tsv_status tsv_move_to_scratch(operation *op, view *tensor) {
  int64_t elements = 1;
  for (int axis = 0; axis < tensor->rank; axis++)
    if (tensor->strides[axis]) elements *= tensor->shape[axis];
  tensor->offset = 0;
  tensor->low = tensor->high = 0;
  tensor->immediate = NULL;
  return op->call.scratch(&op->call, (size_t)(elements * tensor->width), &tensor->handle);
}

tsv_status tsv_temporary(operation *op, const view *like, view *result) {
  TSV_TRY(tsv_require_kernel(op, TSV_KERNEL_COPY, like->dtype));
  *result = *like;
  TSV_TRY(tsv_set_shape(op->call.operation, result, like->rank, like->shape));
  return tsv_move_to_scratch(op, result);
}

tsv_status tsv_snapshot(operation *op, view *tensor) {
  view distinct = *tensor;
  tsv_drop_repeats(&distinct);
  tsv_pack_strides(tensor);
  TSV_TRY(tsv_move_to_scratch(op, tensor));
  view copy = *tensor;
  tsv_drop_repeats(&copy);
  return tsv_run_copy(op, &distinct, &copy);
}

tsv_status tsv_run_copy(operation *op, const view *source, const view *out) {
  if (out->count == 0) return TSV_OK;
  layout axes;
  tsv_lay_out(&axes, out, (layout_rules){0}, 2, (const view *[]){out, source});
  const tsv_copy_plan plan = {.struct_size = sizeof plan,
                              .rank = axes.rank,
                              .width = out->width,
                              .shape = axes.shape,
                              .out = axes.operands[0],
                              .source = axes.operands[1]};
  return run_kernel(op, TSV_KERNEL_COPY, out->dtype, &plan);
}

tsv_status tsv_run_zero(operation *op, const view *out) {
  view zero;
  tsv_zero_view(&zero, out->dtype);
  return tsv_run_copy(op, &zero, out);
}

tsv_status tsv_run_select(operation *op, const view *x, const view *mask, const view *value,
                          const view *out) {
  if (out->count == 0) return TSV_OK;
  layout axes;
  tsv_lay_out(&axes, out, (layout_rules){0}, 4, (const view *[]){out, x, mask, value});
  const tsv_select_plan plan = {.struct_size = sizeof plan,
                                .rank = axes.rank,
                                .width = out->width,
                                .shape = axes.shape,
                                .out = axes.operands[0],
                                .x = axes.operands[1],
                                .mask = axes.operands[2],
                                .value = axes.operands[3]};
  return run_kernel(op, TSV_KERNEL_SELECT, out->dtype, &plan);
}

tsv_status tsv_refuse_sum(const operation *op, const view *gradient, const view *terms) {
  return REFUSE(op, TSV_ERROR_TYPE,
                "%s has to be summed from %s down to %s, but %s cannot be added", gradient->name,
                SHAPE_TEXT(terms), SHAPE_TEXT(gradient), tsv_dtype_name(terms->dtype));
}

static tsv_status run_masked_sum(operation *op, const view *terms, const view *mask,
                                 bool sum_masked, const view *sum, const view *rest) {
  layout axes;
  tsv_lay_out(&axes, terms, (layout_rules){.split_complex = true}, 4,
              (const view *[]){terms, rest, mask, sum});
  const tsv_masked_sum_plan plan = {.struct_size = sizeof plan,
                                    .rank = axes.rank,
                                    .dtype = part_type(terms->dtype),
                                    .shape = axes.shape,
                                    .terms = axes.operands[0],
                                    .rest = axes.operands[1],
                                    .mask = axes.operands[2],
                                    .sum = axes.operands[3],
                                    .sum_masked = sum_masked};
  return run_kernel(op, TSV_KERNEL_MASKED_SUM, terms->dtype, &plan);
}

tsv_status tsv_run_sum(operation *op, const view *terms, const view *sum) {
  if (terms->count == 0) return tsv_run_zero(op, sum);
  if (!is_summed(sum, terms)) return tsv_run_copy(op, terms, sum);
  return run_masked_sum(op, terms, &tsv_absent, false, sum, &tsv_absent);
}

/* Whether `sum` is summed, and over every axis that `rest` is: one pass then serves both. */
static bool sums_further(const view *sum, const view *rest, const view *terms) {
  if (!is_summed(sum, terms)) return false;
  for (int axis = 0; rest->present && axis < terms->rank; axis++)
    if (extent_within(sum, terms->rank, axis) > extent_within(rest, terms->rank, axis))
      return false;
  return true;
}

tsv_status tsv_run_split(operation *op, const view *terms, const view *mask, const view *unmasked,
                         const view *masked) {
  if (terms->count == 0) {
    TSV_TRY(tsv_run_zero(op, masked));
    return tsv_run_zero(op, unmasked);
  }
  if (!is_summed(unmasked, terms) && !is_summed(masked, terms)) {
    view zero;
    tsv_zero_view(&zero, terms->dtype);
    TSV_TRY(tsv_run_select(op, &zero, mask, terms, masked));
    return tsv_run_select(op, terms, mask, &zero, unmasked);
  }
  if (sums_further(masked, unmasked, terms))
    return run_masked_sum(op, terms, mask, true, masked, unmasked);
  if (sums_further(unmasked, masked, terms))
    return run_masked_sum(op, terms, mask, false, unmasked, masked);

  /* The first sum waits in scratch, since the second may yet run out of memory. */
  view waiting;
  TSV_TRY(tsv_temporary(op, masked, &waiting));
  TSV_TRY(run_masked_sum(op, terms, mask, true, &waiting, &tsv_absent));
  TSV_TRY(run_masked_sum(op, terms, mask, false, unmasked, &tsv_absent));
  return tsv_run_copy(op, &waiting, masked);
}
