#include "ops/arguments.h"
#include "ops/overlap.h"
#include "ops/steps.h"

static tsv_status masked_fill(operation *op, const DLTensor *x_tensor, const DLTensor *mask_tensor,
                              const DLTensor *value_tensor, const DLTensor *out_tensor) {
  view x, mask, value, out, space;
  scalar converted;
  TSV_TRY(tsv_input(op, "x", x_tensor, MOVED_TYPES, &x));
  TSV_TRY(tsv_input(op, "mask", mask_tensor, MASK_TYPES, &mask));
  TSV_TRY(tsv_output(op, "out", out_tensor, ONLY(x.dtype), &out));
  TSV_TRY(tsv_broadcast_together(op, &x, &mask, &space));
  TSV_TRY(tsv_check_shape(op, &out, space.rank, space.shape));
  if (is_scalar(value_tensor)) {
    TSV_TRY(tsv_scalar_input(op, "value", value_tensor, MOVED_TYPES, x.dtype, &converted));
    tsv_immediate_view(&value, x.dtype, &converted);
  } else {
    TSV_TRY(tsv_input(op, "value", value_tensor, ONLY(x.dtype), &value));
    TSV_TRY(tsv_check_broadcast(op, &value, &space));
  }

  TSV_TRY(separate_unless_same(op, &x, &out));
  TSV_TRY(separate_unless_same(op, &value, &out));
  TSV_TRY(separate(op, &mask, &out));
  return tsv_run_select(op, &x, &mask, &value, &out);
}

tsv_status tsv_masked_fill(const tsv_context *context, const DLTensor *x, const DLTensor *mask,
                           const DLTensor *value, const DLTensor *out) {
  operation op;
  TSV_TRY(tsv_begin(&op, "masked_fill", context));
  return tsv_end(&op, masked_fill(&op, x, mask, value, out));
}

static tsv_status gradient_output(operation *op, const char *name, const DLTensor *tensor,
                                  const view *out_grad, view *result) {
  TSV_TRY(tsv_optional_output(op, name, tensor, ONLY(out_grad->dtype), result));
  TSV_TRY(tsv_check_broadcast(op, result, out_grad));
  return tsv_check_summable(op, result, out_grad);
}

static tsv_status masked_fill_grad(operation *op, const DLTensor *out_grad_tensor,
                                   const DLTensor *mask_tensor, const DLTensor *x_grad_tensor,
                                   const DLTensor *value_grad_tensor) {
  view out_grad, mask, x_grad, value_grad;
  TSV_TRY(tsv_input(op, "out_grad", out_grad_tensor, MOVED_TYPES, &out_grad));
  TSV_TRY(tsv_input(op, "mask", mask_tensor, MASK_TYPES, &mask));
  TSV_TRY(tsv_check_broadcast(op, &mask, &out_grad));
  TSV_TRY(gradient_output(op, "x_grad", x_grad_tensor, &out_grad, &x_grad));
  TSV_TRY(gradient_output(op, "value_grad", value_grad_tensor, &out_grad, &value_grad));
  TSV_TRY(tsv_check_apart(op, &x_grad, &value_grad));

  TSV_TRY(separate_unless_same(op, &out_grad, &x_grad));
  TSV_TRY(separate(op, &out_grad, &value_grad));
  TSV_TRY(separate(op, &mask, &x_grad));
  TSV_TRY(separate(op, &mask, &value_grad));
  return tsv_run_split(op, &out_grad, &mask, &x_grad, &value_grad);
}

tsv_status tsv_masked_fill_grad(const tsv_context *context, const DLTensor *out_grad,
                                const DLTensor *mask, const DLTensor *x_grad,
                                const DLTensor *value_grad) {
  operation op;
  TSV_TRY(tsv_begin(&op, "masked_fill_grad", context));
  return tsv_end(&op, masked_fill_grad(&op, out_grad, mask, x_grad, value_grad));
}
