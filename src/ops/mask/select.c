#include "ops/arguments.h"
#include "ops/mask/selection.h"
#include "ops/overlap.h"
#include "ops/steps.h"
#include "ops/transfer.h"

static tsv_status masked_count(operation *op, const DLTensor *x_tensor, const DLTensor *mask,
                               const tsv_selection_options *options, int64_t *count) {
  view x, total;
  selection places;
  if (!count) return REFUSE(op, TSV_ERROR_VALUE, "count is required, but is NULL");
  TSV_TRY(tsv_shape_input(op, "x", x_tensor, MOVED_TYPES, &x));
  TSV_TRY(tsv_read_selection(op, &x, mask, options, false, &places));
  TSV_TRY(tsv_check_may_wait(op, "use masked_select_padded"));
  if (places.mask.count == 0) {
    *count = 0;
    return TSV_OK;
  }
  TSV_TRY(separate(op, &places.mask, &places.scan));
  tsv_immediate_view(&total, TSV_INT64, NULL);
  TSV_TRY(tsv_move_to_scratch(op, &total));
  TSV_TRY(tsv_run_scan(op, &places, &total));

  /* Through the stack, since a download into the caller's memory, if pinned, might not wait. */
  int64_t downloaded;
  TSV_TRY(op->device->backend->download(&op->call, total.handle, 0, &downloaded, sizeof *count));
  *count = downloaded;
  return TSV_OK;
}

tsv_status tsv_masked_count(const tsv_context *context, const DLTensor *x, const DLTensor *mask,
                            const tsv_selection_options *options, int64_t *count) {
  operation op;
  TSV_TRY(tsv_begin(&op, "masked_count", context));
  return tsv_end(&op, masked_count(&op, x, mask, options, count));
}

static tsv_status masked_select(operation *op, const DLTensor *x_tensor, const DLTensor *mask,
                                const DLTensor *fill_value, const tsv_selection_options *options,
                                tsv_count_rule rule, const DLTensor *out_tensor,
                                const DLTensor *count_tensor) {
  view x, out, count, padding;
  selection places;
  scalar converted = {0};
  TSV_TRY(tsv_input(op, "x", x_tensor, MOVED_TYPES, &x));
  TSV_TRY(tsv_read_selection(op, &x, mask, options, false, &places));
  TSV_TRY(tsv_output(op, "out", out_tensor, ONLY(x.dtype), &out));
  TSV_TRY(tsv_check_rank(op, &out, 1));
  TSV_TRY(tsv_optional_output(op, "count", count_tensor, ONLY(TSV_INT64), &count));
  TSV_TRY(tsv_check_rank(op, &count, 0));
  TSV_TRY(tsv_check_apart(op, &out, &count));
  /* An accelerator finds too long an `out` late. Bytes of all ones leave NaN in its tail. */
  if (rule == TSV_COUNT_EXACT && is_one_of(x.dtype, FLOAT_TYPES))
    memset(converted.bytes, 0xff, (size_t)x.width);
  if (fill_value)
    TSV_TRY(tsv_scalar_input(op, "fill_value", fill_value, MOVED_TYPES, x.dtype, &converted));
  tsv_immediate_view(&padding, x.dtype, &converted);

  TSV_TRY(separate(op, &x, &out));
  TSV_TRY(tsv_separate_selection(op, &places, &out));
  if (count.present) {
    TSV_TRY(tsv_require_kernel(op, TSV_KERNEL_COMPACT, x.dtype));
    TSV_TRY(separate(op, &x, &count));
    TSV_TRY(separate(op, &places.mask, &count));
    /* Only a scan gives the count, and the caller's is not ours to write. */
    tsv_absent_view(&places.scan);
    TSV_TRY(tsv_run_scan(op, &places, &count));
  }
  return tsv_run_compact(op, &places, &x, rule, &padding, &out);
}

tsv_status tsv_masked_select(const tsv_context *context, const DLTensor *x, const DLTensor *mask,
                             const tsv_selection_options *options, const DLTensor *out) {
  operation op;
  TSV_TRY(tsv_begin(&op, "masked_select", context));
  return tsv_end(&op, masked_select(&op, x, mask, NULL, options, TSV_COUNT_EXACT, out, NULL));
}

tsv_status tsv_masked_select_padded(const tsv_context *context, const DLTensor *x,
                                    const DLTensor *mask, const DLTensor *fill_value,
                                    const tsv_selection_options *options, const DLTensor *out,
                                    const DLTensor *count) {
  operation op;
  TSV_TRY(tsv_begin(&op, "masked_select_padded", context));
  return tsv_end(&op, masked_select(&op, x, mask, fill_value, options, TSV_COUNT_ANY, out, count));
}

static tsv_status masked_select_grad(operation *op, const DLTensor *out_grad_tensor,
                                     const DLTensor *mask, const tsv_selection_options *options,
                                     const DLTensor *x_grad_tensor) {
  view out_grad, x_grad, zero;
  selection places;
  TSV_TRY(tsv_input(op, "out_grad", out_grad_tensor, MOVED_TYPES, &out_grad));
  TSV_TRY(tsv_check_rank(op, &out_grad, 1));
  TSV_TRY(tsv_output(op, "x_grad", x_grad_tensor, ONLY(out_grad.dtype), &x_grad));
  TSV_TRY(tsv_read_selection(op, &x_grad, mask, options, true, &places));
  TSV_TRY(tsv_check_summable(op, &x_grad, &places.space));

  TSV_TRY(separate(op, &out_grad, &x_grad));
  TSV_TRY(tsv_separate_selection(op, &places, &x_grad));
  const tsv_count_rule rule = places.padded ? TSV_COUNT_ANY : TSV_COUNT_EXACT;
  tsv_zero_view(&zero, x_grad.dtype);
  if (!is_summed(&x_grad, &places.space))
    return tsv_run_spread(op, &places, &out_grad, rule, &zero, &x_grad);

  view whole;
  TSV_TRY(tsv_temporary(op, &places.space, &whole));
  TSV_TRY(tsv_run_spread(op, &places, &out_grad, rule, &zero, &whole));
  return tsv_run_sum(op, &whole, &x_grad);
}

tsv_status tsv_masked_select_grad(const tsv_context *context, const DLTensor *out_grad,
                                  const DLTensor *mask, const tsv_selection_options *options,
                                  const DLTensor *x_grad) {
  operation op;
  TSV_TRY(tsv_begin(&op, "masked_select_grad", context));
  return tsv_end(&op, masked_select_grad(&op, out_grad, mask, options, x_grad));
}
