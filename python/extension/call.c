/* The life of one call: its operands, stream, threads, scratch memory and hold on the GIL. */
#include "extension.h"

/* Below this a call on the CPU ends sooner than the GIL could be won back from another thread. */
enum { SMALL_ELEMENTS = 1 << 14 };

py_operand *py_new_operand(py_call *call) {
  py_operand *operand = &call->operands[call->operand_count++];
  operand->object = operand->owner = NULL;
  return operand;
}

void py_keep(py_call *call, PyObject *object) {
  if (object && !call->kept) call->kept = PyList_New(0);
  if (!object || !call->kept || PyList_Append(call->kept, object) < 0) call->failed = true;
  Py_XDECREF(object);
}

void *py_temporary(py_call *call, int64_t bytes) {
  if (call->failed) return NULL;
  if (!call->anchor) {
    PyObject *buffer = PyByteArray_FromStringAndSize(NULL, bytes + 1);
    py_keep(call, buffer);
    return call->failed ? NULL : PyByteArray_AsString(buffer);
  }
  py_operand block;
  block.owner = NULL;
  py_keep(call, py_allocate(call, call->anchor, &(py_shape){1, {bytes}}, TSV_UINT8, &block));
  Py_XDECREF(block.owner);
  return call->failed ? NULL : (char *)block.view.data + block.view.byte_offset;
}

/* Scratch on an accelerator is one of the framework's tensors, so that its cache, statistics and
 * graph pools all apply. */
static void *alloc_scratch(void *user, DLDevice Py_UNUSED(device), size_t bytes,
                           void *Py_UNUSED(stream)) {
  py_call *call = user;
  PyEval_RestoreThread(call->thread);
  void *block = py_temporary(call, (int64_t)bytes);
  call->thread = PyEval_SaveThread();
  return block;
}

/* The tensor is dropped when the call ends, and the GIL is back. */
static void free_scratch(void *Py_UNUSED(user), DLDevice Py_UNUSED(device), void *Py_UNUSED(block),
                         size_t Py_UNUSED(bytes), void *Py_UNUSED(stream)) {}

static void set_anchor(py_call *call, const py_operand *operand, void *stream) {
  call->anchor = operand;
  call->context.stream = stream;
  if (operand->framework->pools_memory) {
    call->context.scratch_alloc = alloc_scratch;
    call->context.scratch_free = free_scratch;
    call->context.scratch_user = call;
  }
  const DLDevice device = operand->view.device;
  call->failed = !py_check_queued(tsv_poll(&call->context, device), true);
  if (!call->failed) py_note_device(device);
}

static void count_elements(py_call *call, const DLTensor *view) {
  int64_t elements = 1;
  for (int axis = 0; axis < view->ndim && elements < SMALL_ELEMENTS; axis++)
    if (view->shape[axis] > 0)
      elements *= view->shape[axis] < SMALL_ELEMENTS ? view->shape[axis] : SMALL_ELEMENTS;
  call->elements += elements;
}

static void set_first(py_call *call, const py_operand *operand) {
  call->first = operand;
  if (!operand->framework->before_call) return;
  PyObject *threads = PyObject_CallNoArgs(operand->framework->before_call);
  if (threads) call->context.threads = tsv_threads_for((int)PyLong_AsLong(threads));
  call->failed = !threads;
  Py_XDECREF(threads);
}

void py_admit(py_call *call, const py_operand *operand) {
  if (!call->first) set_first(call, operand);
  if (call->failed) return;
  if (!operand->framework->empty) call->has_stranger = true;
  count_elements(call, &operand->view);

  const DLDevice device = operand->view.device;
  const py_operand *anchor = call->anchor;
  if (device.device_type == kDLCPU) return;
  if (anchor &&
      (anchor->framework == operand->framework || !py_same_device(anchor->view.device, device)))
    return;

  void *stream;
  if (!py_framework_stream(operand->framework, device, &stream))
    call->failed = true;
  else if (!anchor)
    set_anchor(call, operand, stream);
  else if (stream != call->context.stream)
    py_fail(call, PyExc_ValueError,
            "the tensors come from two frameworks whose current streams differ; make one stream "
            "current in both");
}

bool py_begin(py_call *call) {
  if (call->failed) return false;
  /* Even a small call may wait for an accelerator, whose queue can be full. */
  if (call->anchor || call->elements >= SMALL_ELEMENTS) call->thread = PyEval_SaveThread();
  return true;
}

void py_mark_written(py_call *call) {
  for (int result = 0; result < call->result_count && !call->failed; result++) {
    const py_operand *operand = call->written[result];
    if (!operand || !operand->framework->mark_written) continue;
    PyObject *none =
        PyObject_CallFunctionObjArgs(operand->framework->mark_written, operand->object, NULL);
    call->failed = !none;
    Py_XDECREF(none);
  }
}

static tsv_status finish(py_call *call, tsv_status status) {
  /* DLPack has no way to make a producer wait for us before it reads or reuses its memory. */
  if (call->has_stranger && call->anchor && status == TSV_OK)
    status = tsv_synchronize(&call->context, call->anchor->view.device);
  if (call->thread) PyEval_RestoreThread(call->thread);
  call->thread = NULL;
  return status;
}

void py_end_step(py_call *call, tsv_status status) { py_check_step(call, finish(call, status)); }

void py_end(py_call *call, tsv_status status) {
  status = finish(call, status);
  /* An accelerator finds a bad index only after it has written. */
  if (status == TSV_OK || call->anchor) py_mark_written(call);
  /* If scratch was refused, the framework has already raised a more telling error. */
  if (!call->failed)
    call->failed = !(call->anchor ? py_check_queued(status, false) : py_check(status));
}
