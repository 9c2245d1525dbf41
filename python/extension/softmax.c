/* Softmax, log-softmax and logsumexp. */
#include "extension.h"

static tsv_softmax_options softmax_options(py_call *call, int mask) {
  return (tsv_softmax_options){.struct_size = sizeof(tsv_softmax_options),
                               .mask = py_optional_tensor(call, mask)};
}

static bool is_16_bit_float(tsv_dtype dtype) {
  return dtype == TSV_FLOAT16 || dtype == TSV_BFLOAT16;
}

/* A result of the shape of `like`, which the forward pass may widen and the gradient may narrow.
 * Without `dtype`, an `out` of another type speaks for itself. */
static const DLTensor *typed_result(py_call *call, const DLTensor *like, int parameter,
                                    bool is_gradient) {
  const tsv_dtype own = py_dtype_of(like), dtype = py_dtype(call, parameter, own);
  const tsv_dtype narrow = is_gradient ? dtype : own, wide = is_gradient ? own : dtype;
  if (dtype != own && !(is_16_bit_float(narrow) && wide == TSV_FLOAT32))
    py_fail(call, PyExc_TypeError, "dtype is %s, but must be %s, the type of %U, or %s",
            tsv_dtype_name(dtype), tsv_dtype_name(own), call->operation->names[0],
            is_gradient ? "16-bit for a float32 y" : "float32 for a 16-bit x");
  const py_shape shape = py_shape_of(like);
  const DLTensor *out = py_result(call, 0, &shape, dtype);
  if (py_given(call, parameter) && py_dtype_of(out) != dtype)
    py_fail(call, PyExc_TypeError, "out is %s, but dtype asks for %s",
            tsv_dtype_name(py_dtype_of(out)), tsv_dtype_name(dtype));
  return out;
}

typedef tsv_status forward_function(const tsv_context *, const DLTensor *, int,
                                    const tsv_softmax_options *, const DLTensor *);
typedef tsv_status gradient_function(const tsv_context *, const DLTensor *, const DLTensor *, int,
                                     const tsv_softmax_options *, const DLTensor *);

static void forward(py_call *call, forward_function *function) {
  enum { X, AXIS, MASK, DTYPE };
  const DLTensor *x = py_tensor(call, X);
  const int axis = py_axis(call, AXIS, -1);
  const tsv_softmax_options options = softmax_options(call, MASK);
  const DLTensor *out = typed_result(call, x, DTYPE, false);
  if (py_begin(call)) py_end(call, function(&call->context, x, axis, &options, out));
}

static void gradient(py_call *call, gradient_function *function) {
  enum { Y, Y_GRAD, AXIS, MASK, DTYPE };
  const DLTensor *y = py_tensor(call, Y);
  const DLTensor *y_grad = py_tensor(call, Y_GRAD);
  const int axis = py_axis(call, AXIS, -1);
  const tsv_softmax_options options = softmax_options(call, MASK);
  const DLTensor *out = typed_result(call, y, DTYPE, true);
  if (py_begin(call)) py_end(call, function(&call->context, y, y_grad, axis, &options, out));
}

OPERATION(log_softmax, "x, axis=-1, *, mask=None, dtype=None, out=None",
          "`(x - max) - log(sum(exp(x - max)))` along `axis`.\n\n"
          "Places where `mask`, which broadcasts to `x`, is true are left out and give -inf.\n"
          "`dtype` may be float32 for a 16-bit `x`. `out` may be `x`.") {
  forward(call, tsv_log_softmax);
}

OPERATION(log_softmax_grad, "y, y_grad, axis=-1, *, mask=None, dtype=None, out=None",
          "The gradient of `log_softmax`, from its result: `y_grad - exp(y) * sum(y_grad)`.\n\n"
          "Places where `mask` is true get 0. `dtype` may be 16-bit for a float32 `y`. `out` may\n"
          "be `y` or `y_grad`.") {
  gradient(call, tsv_log_softmax_grad);
}

OPERATION(softmax, "x, axis=-1, *, mask=None, dtype=None, out=None",
          "`exp(x - max) / sum(exp(x - max))` along `axis`.\n\n"
          "Places where `mask`, which broadcasts to `x`, is true are left out and give 0.\n"
          "`dtype` may be float32 for a 16-bit `x`. `out` may be `x`.") {
  forward(call, tsv_softmax);
}

OPERATION(softmax_grad, "y, y_grad, axis=-1, *, mask=None, dtype=None, out=None",
          "The gradient of `softmax`, from its result: `y * (y_grad - sum(y * y_grad))`.\n\n"
          "Places where `mask` is true get 0. `dtype` may be 16-bit for a float32 `y`. `out` may\n"
          "be `y` or `y_grad`.") {
  gradient(call, tsv_softmax_grad);
}

OPERATION(logsumexp, "x, axis=-1, *, mask=None, keepdims=False, out=None",
          "`log(sum(exp(x)))` along `axis`, in float32 (float64 for such an `x`).\n\n"
          "Places where `mask`, which broadcasts to `x`, is true are left out. A row with nothing\n"
          "in it gives -inf. With `keepdims` the axis stays, with extent 1.") {
  enum { X, AXIS, MASK, KEEPDIMS };
  const DLTensor *x = py_tensor(call, X);
  const int axis = py_axis(call, AXIS, -1);
  const tsv_softmax_options options = softmax_options(call, MASK);
  const bool keepdims = py_flag(call, KEEPDIMS);
  /* The library will name an axis that is out of range. */
  py_shape shape = {0};
  for (int k = 0; k < x->ndim; k++) {
    const bool reduced = k == axis || k - x->ndim == axis;
    if (!reduced || keepdims) shape.extents[shape.rank++] = reduced ? 1 : x->shape[k];
  }
  const DLTensor *out = py_result_of_shape(call, 0, &shape, py_computing_type(x), X);
  if (py_begin(call)) py_end(call, tsv_logsumexp(&call->context, x, axis, &options, out));
}

OPERATION(logsumexp_grad, "x, y_grad, axis=-1, *, mask=None, out=None",
          "The gradient of `logsumexp`: `y_grad * softmax(x)`, in the type of `x`.\n\n"
          "`y_grad` has the type of the result, with the axis removed or of extent 1. Places that\n"
          "are left out, and rows of only -inf, get 0. `out` may be `x`.") {
  enum { X, Y_GRAD, AXIS, MASK };
  const DLTensor *x = py_tensor(call, X);
  const DLTensor *y_grad = py_tensor(call, Y_GRAD);
  const int axis = py_axis(call, AXIS, -1);
  const tsv_softmax_options options = softmax_options(call, MASK);
  const py_shape shape = py_shape_of(x);
  const DLTensor *out = py_result(call, 0, &shape, py_dtype_of(x));
  if (py_begin(call))
    py_end(call, tsv_logsumexp_grad(&call->context, x, y_grad, axis, &options, out));
}

py_operation *const py_softmax_operations[] = {&log_softmax_operation,
                                               &log_softmax_grad_operation,
                                               &softmax_operation,
                                               &softmax_grad_operation,
                                               &logsumexp_operation,
                                               &logsumexp_grad_operation,
                                               NULL};
