/* Copies, fills and broadcasts. */
#include "extension.h"

/* A transfer may still use pinned memory after the call has returned. */
static void keep_alive(py_call *call, const py_operand *host) {
  PyObject *hook = call->anchor->framework->keep_alive;
  if (call->failed || !hook || host->view.device.device_type != kDLCPU) return;
  py_keep(call, PyObject_CallFunctionObjArgs(hook, host->object, call->anchor->object, NULL));
}

OPERATION(
    copy, "source, *, out",
    "Copy `source`, broadcast, into `out`, and return `out`.\n\n"
    "This is the only operation that crosses devices. A copy to or from pinned memory is\n"
    "queued on the current stream; one with other host memory waits. PyTorch's pinned\n"
    "tensors are kept alive until a copy with its CUDA tensors is done; keep others yourself.") {
  enum { SOURCE, OUT };
  const DLTensor *out = py_output(call, 0, call->arguments[OUT]); /* first: it gives the stream */
  const py_operand *source = py_operand_from(call, SOURCE, call->arguments[SOURCE], false);
  if (!source) return;
  if (py_begin(call)) py_end(call, tsv_copy(&call->context, &source->view, out));
  if (call->anchor) keep_alive(call, call->anchor == source ? call->first : source);
}

/* `source_context` has the source's stream; the copy and its result have the default one. */
static tsv_status copy_and_wait(const tsv_context *source_context, const DLTensor *source,
                                const DLTensor *out) {
  const tsv_context context = {.struct_size = sizeof context};
  tsv_status status = tsv_synchronize(source_context, source->device);
  if (status == TSV_OK) status = tsv_copy(&context, source, out);
  return status == TSV_OK ? tsv_synchronize(&context, out->device) : status;
}

OPERATION(to_device, "array, device",
          "A new row-major copy of `array` on `device`, such as 'cuda:0'.\n\n"
          "On 'cpu' it is a NumPy array, and elsewhere a `DeviceArray`. The call waits, and\n"
          "raises any error that was found late.") {
  enum { ARRAY, DEVICE };
  const DLTensor *array = py_tensor(call, ARRAY);
  py_operand like = {.object = Py_None, .view.device = py_device(call, DEVICE)};
  like.framework = call->failed ? NULL : py_device_array_framework();
  call->failed = !like.framework;
  if (call->failed) return;
  const py_shape shape = py_shape_of(array);
  py_operand *out = py_new_operand(call);
  call->results[0] = py_allocate(call, &like, &shape, py_dtype_of(array), out);
  if (call->failed) return;
  call->thread = PyEval_SaveThread();
  py_end(call, copy_and_wait(&call->context, array, &out->view));
}

OPERATION(fill, "out, value",
          "Set every element of `out` to `value`, and return `out`, which may overlap itself.") {
  enum { OUT, VALUE };
  const DLTensor *out = py_output(call, 0, call->arguments[OUT]);
  const DLTensor *value = py_number_or_tensor(call, VALUE, py_dtype_of(out), out);
  if (py_begin(call)) py_end(call, tsv_fill(&call->context, out, value));
}

OPERATION(contiguous, "x, *, out=None", "A new row-major copy of `x`.") {
  enum { X };
  const DLTensor *x = py_tensor(call, X);
  const py_shape shape = py_shape_of(x);
  const DLTensor *out = py_result(call, 0, &shape, py_dtype_of(x));
  if (py_begin(call)) py_end(call, tsv_contiguous(&call->context, x, out));
}

OPERATION(expand, "x, shape, *, out=None",
          "A new row-major copy of `x`, broadcast to `shape`, in which -1 keeps an extent.") {
  enum { X, SHAPE };
  const DLTensor *x = py_tensor(call, X);
  py_shape shape = py_shape_from(call, SHAPE, call->arguments[SHAPE]);
  for (int back = 1; back <= x->ndim && back <= shape.rank; back++)
    if (shape.extents[shape.rank - back] == -1)
      shape.extents[shape.rank - back] = x->shape[x->ndim - back];
  const DLTensor *out = py_result_of_shape(call, 0, &shape, py_dtype_of(x), SHAPE);
  if (py_begin(call)) py_end(call, tsv_expand(&call->context, x, out));
}

OPERATION(expand_grad, "out_grad, x_shape, *, out=None",
          "The gradient of `expand`: `out_grad` summed down to `x_shape`.") {
  enum { OUT_GRAD, X_SHAPE };
  const DLTensor *out_grad = py_tensor(call, OUT_GRAD);
  const DLTensor *x_grad = py_gradient(call, 0, X_SHAPE, py_dtype_of(out_grad));
  if (py_begin(call)) py_end(call, tsv_expand_grad(&call->context, out_grad, x_grad));
}

py_operation *const py_copy_operations[] = {&copy_operation,
                                            &to_device_operation,
                                            &fill_operation,
                                            &contiguous_operation,
                                            &expand_operation,
                                            &expand_grad_operation,
                                            NULL};
