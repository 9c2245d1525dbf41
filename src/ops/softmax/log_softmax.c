#include "core/layout.h"
#include "ops/arguments.h"
#include "ops/overlap.h"
#include "ops/steps.h"

/* `grad` is absent in the forward pass. */
static tsv_status softmax(operation *op, view *x, view *grad, int axis,
                          const tsv_softmax_options *given, view *out) {
  tsv_softmax_options options;
  view mask;
  TSV_TRY(read_struct(op->call.operation, "options", given, &options, sizeof options));
  TSV_TRY(tsv_optional_input(op, "mask", options.mask, MASK_TYPES, &mask));
  TSV_TRY(tsv_check_broadcast(op, &mask, x));
  TSV_TRY(tsv_check_shape(op, grad, x->rank, x->shape));
  TSV_TRY(tsv_check_shape(op, out, x->rank, x->shape));
  const bool zero_dimensional = x->rank == 0;
  if (zero_dimensional) append_unit_axis(x);
  TSV_TRY(tsv_check_axis(op, x, &axis));
  if (out->count == 0) return TSV_OK;
  if (zero_dimensional && grad->present) return tsv_run_zero(op, out);

  TSV_TRY(separate_unless_same(op, x, out));
  TSV_TRY(separate_unless_same(op, grad, out));
  TSV_TRY(separate(op, &mask, out));
  layout axes;
  tsv_lay_out(&axes, x, (layout_rules){.has_axis = true, .axis = axis}, 4,
              (const view *[]){out, x, grad, &mask});
  const tsv_softmax_plan plan = {.struct_size = sizeof plan,
                                 .rank = axes.rank,
                                 .dtype = x->dtype,
                                 .shape = axes.shape,
                                 .out = axes.operands[0],
                                 .x = axes.operands[1],
                                 .grad = axes.operands[2],
                                 .mask = axes.operands[3],
                                 .out_dtype = out->dtype};
  return run_kernel(op, grad->present ? TSV_KERNEL_LOG_SOFTMAX_GRAD : TSV_KERNEL_LOG_SOFTMAX,
                    x->dtype, &plan);
}

tsv_status tsv_log_softmax(const tsv_context *context, const DLTensor *x_tensor, int axis,
                           const tsv_softmax_options *options, const DLTensor *out_tensor) {
  operation op;
  view x, no_grad, out;
  TSV_TRY(tsv_begin(&op, "log_softmax", context));
  TSV_TRY(tsv_input(&op, "x", x_tensor, SOFTMAX_TYPES, &x));
  TSV_TRY(tsv_output(&op, "out", out_tensor, ONLY(x.dtype) | ONLY(computing_type(x.dtype)), &out));
  tsv_absent_view(&no_grad);
  return tsv_end(&op, softmax(&op, &x, &no_grad, axis, options, &out));
}

tsv_status tsv_log_softmax_grad(const tsv_context *context, const DLTensor *y_tensor,
                                const DLTensor *y_grad_tensor, int axis,
                                const tsv_softmax_options *options, const DLTensor *x_grad_tensor) {
  operation op;
  view y, y_grad, x_grad;
  TSV_TRY(tsv_begin(&op, "log_softmax_grad", context));
  TSV_TRY(tsv_input(&op, "y", y_tensor, SOFTMAX_TYPES, &y));
  TSV_TRY(tsv_input(&op, "y_grad", y_grad_tensor, ONLY(y.dtype), &y_grad));
  const dtype_set narrower = y.dtype == TSV_FLOAT32 ? HALF_TYPES : 0;
  TSV_TRY(tsv_output(&op, "x_grad", x_grad_tensor, ONLY(y.dtype) | narrower, &x_grad));
  return tsv_end(&op, softmax(&op, &y, &y_grad, axis, options, &x_grad));
}
