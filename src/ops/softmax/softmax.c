/* log_softmax, softmax, logsumexp and their gradients. */
#include "core/layout.h"
#include "ops/arguments.h"
#include "ops/overlap.h"
#include "ops/steps.h"

#include <math.h>

/* In a gradient that is computed from the forward result, `x` is that result. `grad` is the
 * upstream gradient, and is absent in a forward pass. */
typedef struct arguments {
  view x, grad, mask, out;
  int axis;
} arguments;

INLINED tsv_status read_mask(operation *op, const tsv_softmax_options *given, arguments *args) {
  tsv_softmax_options options;
  TSV_TRY(read_struct(op->call.operation, "options", given, &options, sizeof options));
  TSV_TRY(tsv_optional_input(op, "mask", options.mask, MASK_TYPES, &args->mask));
  return tsv_check_broadcast(op, &args->mask, &args->x);
}

/* A 0-D tensor is a row of one. */
static tsv_status read_axis(const operation *op, int axis, arguments *args) {
  if (args->x.rank == 0) append_unit_axis(&args->x);
  args->axis = axis;
  return tsv_check_axis(op, &args->x, &args->axis);
}

static tsv_status run(operation *op, tsv_kernel kernel, const arguments *args) {
  /* The first view decides the order of the axes, so it is one that runs along the rows. */
  const bool reduces = kernel == TSV_KERNEL_LOGSUMEXP;
  const view *x = &args->x, *out = &args->out;
  layout axes;
  tsv_lay_out(&axes, x, (layout_rules){.has_axis = true, .axis = args->axis}, 4,
              (const view *[]){reduces ? x : out, reduces ? out : x, &args->grad, &args->mask});
  const tsv_softmax_plan plan = {.struct_size = sizeof plan,
                                 .rank = axes.rank,
                                 .dtype = x->dtype,
                                 .shape = axes.shape,
                                 .out = axes.operands[reduces ? 1 : 0],
                                 .x = axes.operands[reduces ? 0 : 1],
                                 .grad = axes.operands[2],
                                 .mask = axes.operands[3],
                                 .out_dtype = out->dtype};
  return run_kernel(op, kernel, x->dtype, &plan);
}

/* ---- log_softmax and softmax ----------------------------------------------------------------- */

/* For an operation whose tensors all have one shape. */
INLINED tsv_status map_rows(operation *op, tsv_kernel kernel, int axis,
                            const tsv_softmax_options *options, arguments *args) {
  view *x = &args->x;
  const view *out = &args->out;
  TSV_TRY(read_mask(op, options, args));
  TSV_TRY(tsv_check_shape(op, &args->grad, x->rank, x->shape));
  TSV_TRY(tsv_check_shape(op, out, x->rank, x->shape));
  TSV_TRY(read_axis(op, axis, args));
  if (out->count == 0) return TSV_OK;
  if (out->rank == 0 && kernel == TSV_KERNEL_LOG_SOFTMAX_GRAD) return tsv_run_zero(op, out);

  TSV_TRY(separate_unless_same(op, x, out));
  TSV_TRY(separate_unless_same(op, &args->grad, out));
  TSV_TRY(separate(op, &args->mask, out));
  return run(op, kernel, args);
}

static tsv_status forward(const char *name, tsv_kernel kernel, const tsv_context *context,
                          const DLTensor *x, int axis, const tsv_softmax_options *options,
                          const DLTensor *out) {
  operation op;
  arguments args;
  TSV_TRY(tsv_begin(&op, name, context));
  TSV_TRY(tsv_input(&op, "x", x, SOFTMAX_TYPES, &args.x));
  const tsv_dtype dtype = args.x.dtype;
  TSV_TRY(tsv_output(&op, "out", out, ONLY(dtype) | ONLY(computing_type(dtype)), &args.out));
  tsv_absent_view(&args.grad);
  return tsv_end(&op, map_rows(&op, kernel, axis, options, &args));
}

static tsv_status backward(const char *name, tsv_kernel kernel, const tsv_context *context,
                           const DLTensor *y, const DLTensor *y_grad, int axis,
                           const tsv_softmax_options *options, const DLTensor *x_grad) {
  operation op;
  arguments args;
  TSV_TRY(tsv_begin(&op, name, context));
  TSV_TRY(tsv_input(&op, "y", y, SOFTMAX_TYPES, &args.x));
  const tsv_dtype dtype = args.x.dtype;
  TSV_TRY(tsv_input(&op, "y_grad", y_grad, ONLY(dtype), &args.grad));
  const dtype_set narrower = dtype == TSV_FLOAT32 ? HALF_TYPES : 0;
  TSV_TRY(tsv_output(&op, "x_grad", x_grad, ONLY(dtype) | narrower, &args.out));
  return tsv_end(&op, map_rows(&op, kernel, axis, options, &args));
}

tsv_status tsv_log_softmax(const tsv_context *context, const DLTensor *x, int axis,
                           const tsv_softmax_options *options, const DLTensor *out) {
  return forward("log_softmax", TSV_KERNEL_LOG_SOFTMAX, context, x, axis, options, out);
}

tsv_status tsv_log_softmax_grad(const tsv_context *context, const DLTensor *y,
                                const DLTensor *y_grad, int axis,
                                const tsv_softmax_options *options, const DLTensor *x_grad) {
  return backward("log_softmax_grad", TSV_KERNEL_LOG_SOFTMAX_GRAD, context, y, y_grad, axis,
                  options, x_grad);
}

tsv_status tsv_softmax(const tsv_context *context, const DLTensor *x, int axis,
                       const tsv_softmax_options *options, const DLTensor *out) {
  return forward("softmax", TSV_KERNEL_SOFTMAX, context, x, axis, options, out);
}

tsv_status tsv_softmax_grad(const tsv_context *context, const DLTensor *y, const DLTensor *y_grad,
                            int axis, const tsv_softmax_options *options, const DLTensor *x_grad) {
  return backward("softmax_grad", TSV_KERNEL_SOFTMAX_GRAD, context, y, y_grad, axis, options,
                  x_grad);
}

/* ---- logsumexp ------------------------------------------------------------------------------- */

static void insert_unit_axis(view *tensor, int axis) {
  for (int later = tensor->rank++; later > axis; later--) {
    tensor->shape[later] = tensor->shape[later - 1];
    tensor->strides[later] = tensor->strides[later - 1];
  }
  tensor->shape[axis] = 1;
  tensor->strides[axis] = 0;
}

/* Reads the axis, and checks a tensor with one value a row. It may have that axis with an extent of
 * 1, or lack it; either way it then lines up with `x`. */
static tsv_status read_axis_and_rows(const operation *op, int axis, arguments *args, view *rows) {
  const view *x = &args->x;
  const bool keeps_axis = x->rank > 0 && rows->rank >= x->rank;
  TSV_TRY(read_axis(op, axis, args));
  int64_t shape[TSV_MAX_RANK];
  int rank = 0;
  for (int k = 0; k < x->rank; k++)
    if (k != args->axis || keeps_axis) shape[rank++] = k == args->axis ? 1 : x->shape[k];
  TSV_TRY(tsv_check_shape(op, rows, rank, shape));
  if (!keeps_axis) insert_unit_axis(rows, args->axis);
  return TSV_OK;
}

static tsv_status fill_with_minus_infinity(operation *op, const view *out) {
  static const scalar float32 = {.float32 = -INFINITY}, float64 = {.float64 = -INFINITY};
  view value;
  tsv_immediate_view(&value, out->dtype, out->dtype == TSV_FLOAT32 ? &float32 : &float64);
  return tsv_run_copy(op, &value, out);
}

static tsv_status logsumexp(operation *op, int axis, const tsv_softmax_options *options,
                            arguments *args) {
  view *out = &args->out;
  TSV_TRY(read_mask(op, options, args));
  TSV_TRY(read_axis_and_rows(op, axis, args, out));
  if (args->x.count == 0) return fill_with_minus_infinity(op, out);

  TSV_TRY(separate(op, &args->x, out));
  TSV_TRY(separate(op, &args->mask, out));
  return run(op, TSV_KERNEL_LOGSUMEXP, args);
}

tsv_status tsv_logsumexp(const tsv_context *context, const DLTensor *x, int axis,
                         const tsv_softmax_options *options, const DLTensor *out) {
  operation op;
  arguments args;
  TSV_TRY(tsv_begin(&op, "logsumexp", context));
  TSV_TRY(tsv_input(&op, "x", x, SOFTMAX_TYPES, &args.x));
  TSV_TRY(tsv_output(&op, "out", out, ONLY(computing_type(args.x.dtype)), &args.out));
  tsv_absent_view(&args.grad);
  return tsv_end(&op, logsumexp(&op, axis, options, &args));
}

static tsv_status logsumexp_grad(operation *op, int axis, const tsv_softmax_options *options,
                                 arguments *args) {
  view *x = &args->x;
  const view *out = &args->out;
  TSV_TRY(read_mask(op, options, args));
  TSV_TRY(tsv_check_shape(op, out, x->rank, x->shape));
  TSV_TRY(read_axis_and_rows(op, axis, args, &args->grad));
  if (out->count == 0) return TSV_OK;

  TSV_TRY(separate_unless_same(op, x, out));
  TSV_TRY(separate(op, &args->grad, out));
  TSV_TRY(separate(op, &args->mask, out));
  return run(op, TSV_KERNEL_LOGSUMEXP_GRAD, args);
}

tsv_status tsv_logsumexp_grad(const tsv_context *context, const DLTensor *x, const DLTensor *y_grad,
                              int axis, const tsv_softmax_options *options,
                              const DLTensor *x_grad) {
  operation op;
  arguments args;
  TSV_TRY(tsv_begin(&op, "logsumexp_grad", context));
  TSV_TRY(tsv_input(&op, "x", x, SOFTMAX_TYPES, &args.x));
  TSV_TRY(tsv_input(&op, "y_grad", y_grad, ONLY(computing_type(args.x.dtype)), &args.grad));
  TSV_TRY(tsv_output(&op, "x_grad", x_grad, ONLY(args.x.dtype), &args.out));
  return tsv_end(&op, logsumexp_grad(&op, axis, options, &args));
}
