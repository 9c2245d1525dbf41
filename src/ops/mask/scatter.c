#include "ops/arguments.h"
#include "ops/mask/selection.h"
#include "ops/overlap.h"
#include "ops/steps.h"

static tsv_status masked_scatter(operation *op, const DLTensor *x_tensor, const DLTensor *mask,
                                 const DLTensor *source_tensor,
                                 const tsv_selection_options *options, const DLTensor *out_tensor) {
  view x, source, out;
  selection places;
  TSV_TRY(tsv_input(op, "x", x_tensor, MOVED_TYPES, &x));
  TSV_TRY(tsv_read_selection(op, &x, mask, options, false, &places));
  TSV_TRY(tsv_input(op, "source", source_tensor, ONLY(x.dtype), &source));
  TSV_TRY(tsv_output(op, "out", out_tensor, ONLY(x.dtype), &out));
  TSV_TRY(tsv_check_shape(op, &out, places.space.rank, places.space.shape));
  if (out.count == 0) return TSV_OK;

  if (!tsv_flatten(&source)) {
    view row_major;
    TSV_TRY(tsv_temporary(op, &source, &row_major));
    TSV_TRY(tsv_run_copy(op, &source, &row_major));
    source = row_major;
    tsv_flatten(&source);
  }
  TSV_TRY(separate(op, &source, &out));
  TSV_TRY(separate_unless_same(op, &x, &out));
  TSV_TRY(tsv_separate_selection(op, &places, &out));
  return tsv_run_spread(op, &places, &source, TSV_COUNT_AT_MOST, &x, &out);
}

tsv_status tsv_masked_scatter(const tsv_context *context, const DLTensor *x, const DLTensor *mask,
                              const DLTensor *source, const tsv_selection_options *options,
                              const DLTensor *out) {
  operation op;
  TSV_TRY(tsv_begin(&op, "masked_scatter", context));
  return tsv_end(&op, masked_scatter(&op, x, mask, source, options, out));
}

static tsv_status run_source_grad(operation *op, selection *places, const view *out_grad,
                                  view *source_grad) {
  view zero, row_major;
  tsv_zero_view(&zero, out_grad->dtype);
  if (tsv_flatten(source_grad))
    return tsv_run_compact(op, places, out_grad, TSV_COUNT_AT_MOST, &zero, source_grad);
  TSV_TRY(tsv_temporary(op, source_grad, &row_major));
  view packed = row_major;
  tsv_flatten(&packed);
  TSV_TRY(tsv_run_compact(op, places, out_grad, TSV_COUNT_AT_MOST, &zero, &packed));
  return tsv_run_copy(op, &row_major, source_grad);
}

/* The count may be refused and a sum may run out of memory, so neither may follow a write. */
static tsv_status run_both_grads(operation *op, selection *places, const view *out_grad,
                                 const view *x_grad, view *source_grad) {
  if (!is_summed(x_grad, out_grad)) {
    if (x_grad->present) TSV_TRY(tsv_require_kernel(op, TSV_KERNEL_SELECT, x_grad->dtype));
    TSV_TRY(run_source_grad(op, places, out_grad, source_grad));
    return tsv_run_split(op, out_grad, &places->mask, x_grad, &tsv_absent);
  }
  view waiting;
  TSV_TRY(tsv_temporary(op, x_grad, &waiting));
  TSV_TRY(tsv_run_split(op, out_grad, &places->mask, &waiting, &tsv_absent));
  TSV_TRY(run_source_grad(op, places, out_grad, source_grad));
  return tsv_run_copy(op, &waiting, x_grad);
}

static tsv_status masked_scatter_grad(operation *op, const DLTensor *out_grad_tensor,
                                      const DLTensor *mask, const tsv_selection_options *options,
                                      const DLTensor *x_grad_tensor,
                                      const DLTensor *source_grad_tensor) {
  view out_grad, x_grad, source_grad;
  selection places;
  TSV_TRY(tsv_input(op, "out_grad", out_grad_tensor, MOVED_TYPES, &out_grad));
  TSV_TRY(tsv_read_selection(op, &out_grad, mask, options, false, &places));
  TSV_TRY(tsv_check_shape(op, &out_grad, places.space.rank, places.space.shape));
  const dtype_set same_type = ONLY(out_grad.dtype);
  TSV_TRY(tsv_optional_output(op, "x_grad", x_grad_tensor, same_type, &x_grad));
  TSV_TRY(tsv_check_broadcast(op, &x_grad, &out_grad));
  TSV_TRY(tsv_check_summable(op, &x_grad, &out_grad));
  TSV_TRY(tsv_optional_output(op, "source_grad", source_grad_tensor, same_type, &source_grad));
  TSV_TRY(tsv_check_apart(op, &x_grad, &source_grad));

  TSV_TRY(separate_unless_same(op, &out_grad, &x_grad));
  TSV_TRY(separate(op, &out_grad, &source_grad));
  TSV_TRY(tsv_separate_selection(op, &places, &x_grad));
  TSV_TRY(tsv_separate_selection(op, &places, &source_grad));
  if (source_grad.present) return run_both_grads(op, &places, &out_grad, &x_grad, &source_grad);
  return tsv_run_split(op, &out_grad, &places.mask, &x_grad, &tsv_absent);
}

tsv_status tsv_masked_scatter_grad(const tsv_context *context, const DLTensor *out_grad,
                                   const DLTensor *mask, const tsv_selection_options *options,
                                   const DLTensor *x_grad, const DLTensor *source_grad) {
  operation op;
  TSV_TRY(tsv_begin(&op, "masked_scatter_grad", context));
  return tsv_end(&op, masked_scatter_grad(&op, out_grad, mask, options, x_grad, source_grad));
}
