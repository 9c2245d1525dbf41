/* Masked fill, selection and scatter. */
#include "extension.h"

OPERATION(masked_fill, "x, mask, value, *, out=None",
          "`value` where `mask` is true, else `x`.\n\n"
          "`x` and `mask` broadcast against each other. `value` is a number, or a tensor that\n"
          "broadcasts to the result. `out` may be `x`.") {
  enum { X, MASK, VALUE };
  const DLTensor *x = py_tensor(call, X);
  const DLTensor *mask = py_tensor(call, MASK);
  const DLTensor *value = py_number_or_tensor(call, VALUE, py_dtype_of(x), x);
  const py_shape shape = py_broadcast(x, mask);
  const DLTensor *out = py_result(call, 0, &shape, py_dtype_of(x));
  if (py_begin(call)) py_end(call, tsv_masked_fill(&call->context, x, mask, value, out));
}

OPERATION(masked_fill_grad, "out_grad, mask, x_shape=None, value_shape=None, *, out=None",
          "The gradients `(x_grad, value_grad)` of `masked_fill`.\n\n"
          "They are the unmasked and the masked part of `out_grad`, each summed down to its\n"
          "shape, or None if that is not given. `out[0]` may be `out_grad`.") {
  enum { OUT_GRAD, MASK, X_SHAPE, VALUE_SHAPE };
  const DLTensor *out_grad = py_tensor(call, OUT_GRAD);
  const DLTensor *mask = py_tensor(call, MASK);
  py_expect_results(call, 2);
  const DLTensor *x_grad = py_optional_gradient(call, 0, X_SHAPE, py_dtype_of(out_grad));
  const DLTensor *value_grad = py_optional_gradient(call, 1, VALUE_SHAPE, py_dtype_of(out_grad));
  if (py_begin(call))
    py_end(call, tsv_masked_fill_grad(&call->context, out_grad, mask, x_grad, value_grad));
}

/* Counts the selection, and leaves the mask's scan in `scan`, whose shape is `bytes`. */
static int64_t count_selection(py_call *call, const DLTensor *x, const DLTensor *mask,
                               DLTensor *scan, int64_t *bytes) {
  int64_t count = 0;
  py_check_step(call, tsv_mask_scan_bytes(mask, bytes));
  *scan = tsv_host_tensor(py_temporary(call, *bytes), TSV_UINT8, 1, bytes);
  scan->device = mask->device;
  const tsv_selection_options options = {.struct_size = sizeof options, .scan = scan};
  if (py_begin(call))
    py_end_step(call, tsv_masked_count(&call->context, x, mask, &options, &count));
  return count;
}

OPERATION(masked_select, "x, mask, *, out=None",
          "The elements of `x` where `mask` is true, 1-D, in row-major order.\n\n"
          "The result's length is known only on the device, so the call waits for it, unless\n"
          "`out` is given; its length must then equal the count.") {
  enum { X, MASK };
  const DLTensor *x = py_tensor(call, X);
  const DLTensor *mask = py_tensor(call, MASK);
  tsv_selection_options options = {.struct_size = sizeof options};
  py_shape shape = {.rank = 1};
  DLTensor scan;
  int64_t scan_bytes = 0;
  if (!py_supplied(call, 0)) {
    shape.extents[0] = count_selection(call, x, mask, &scan, &scan_bytes);
    options.scan = &scan;
  }
  const DLTensor *out = py_result(call, 0, &shape, py_dtype_of(x));
  if (py_begin(call)) py_end(call, tsv_masked_select(&call->context, x, mask, &options, out));
}

OPERATION(masked_select_padded, "x, mask, size, fill_value=0, *, out=None",
          "`masked_select` of a fixed length, which never waits: `(values, count)`.\n\n"
          "`values` holds the first `size` selected elements, padded with `fill_value`. `count`\n"
          "is the true count, which may exceed `size`, as a 0-D int64 on the device.") {
  enum { X, MASK, SIZE, FILL_VALUE };
  const DLTensor *x = py_tensor(call, X);
  const DLTensor *mask = py_tensor(call, MASK);
  const py_shape shape = {1, {py_integer(call, SIZE)}};
  if (shape.extents[0] < 0)
    py_fail(call, PyExc_ValueError, "size is %lld; it must be 0 or more",
            (long long)shape.extents[0]);
  const DLTensor *fill_value = py_number_or_tensor(call, FILL_VALUE, py_dtype_of(x), x);
  py_expect_results(call, 2);
  const DLTensor *out = py_result_of_shape(call, 0, &shape, py_dtype_of(x), SIZE);
  const DLTensor *count = py_result(call, 1, &(py_shape){0}, TSV_INT64);
  if (py_begin(call))
    py_end(call, tsv_masked_select_padded(&call->context, x, mask, fill_value, NULL, out, count));
}

OPERATION(masked_select_grad, "out_grad, mask, x_shape, *, padded=False, out=None",
          "The gradient of `masked_select`: `out_grad` put back, summed down to `x_shape`.\n\n"
          "Its length must equal the count. With `padded`, missing entries are zero and extra\n"
          "ones are ignored.") {
  enum { OUT_GRAD, MASK, X_SHAPE, PADDED };
  const DLTensor *out_grad = py_tensor(call, OUT_GRAD);
  const DLTensor *mask = py_tensor(call, MASK);
  const tsv_selection_options options = {.struct_size = sizeof options,
                                         .padded = py_flag(call, PADDED)};
  const DLTensor *x_grad = py_gradient(call, 0, X_SHAPE, py_dtype_of(out_grad));
  if (py_begin(call))
    py_end(call, tsv_masked_select_grad(&call->context, out_grad, mask, &options, x_grad));
}

OPERATION(masked_scatter, "x, mask, source, *, out=None",
          "`x` with the places where `mask` is true taken from `source`, in row-major order.\n\n"
          "`source` has any shape and at least that many elements. `out` may be `x`.") {
  enum { X, MASK, SOURCE };
  const DLTensor *x = py_tensor(call, X);
  const DLTensor *mask = py_tensor(call, MASK);
  const DLTensor *source = py_tensor(call, SOURCE);
  const py_shape shape = py_broadcast(x, mask);
  const DLTensor *out = py_result(call, 0, &shape, py_dtype_of(x));
  if (py_begin(call)) py_end(call, tsv_masked_scatter(&call->context, x, mask, source, NULL, out));
}

OPERATION(masked_scatter_grad, "out_grad, mask, x_shape=None, source_shape=None, *, out=None",
          "The gradients `(x_grad, source_grad)` of `masked_scatter`.\n\n"
          "Each is None if its shape is not given. Unused elements of the source get zero.") {
  enum { OUT_GRAD, MASK, X_SHAPE, SOURCE_SHAPE };
  const DLTensor *out_grad = py_tensor(call, OUT_GRAD);
  const DLTensor *mask = py_tensor(call, MASK);
  py_expect_results(call, 2);
  const DLTensor *x_grad = py_optional_gradient(call, 0, X_SHAPE, py_dtype_of(out_grad));
  const DLTensor *source_grad = py_optional_gradient(call, 1, SOURCE_SHAPE, py_dtype_of(out_grad));
  if (py_begin(call))
    py_end(call,
           tsv_masked_scatter_grad(&call->context, out_grad, mask, NULL, x_grad, source_grad));
}

py_operation *const py_mask_operations[] = {
    &masked_fill_operation,         &masked_fill_grad_operation,
    &masked_select_operation,       &masked_select_padded_operation,
    &masked_select_grad_operation,  &masked_scatter_operation,
    &masked_scatter_grad_operation, NULL};
