/* From the library's failures, and the extension's own, to Python exceptions. */
#include "extension.h"

#include <stdarg.h>
#include <string.h>

void py_fail(py_call *call, PyObject *type, const char *format, ...) {
  if (call->failed) return;
  call->failed = true;
  va_list values;
  va_start(values, format);
  PyObject *message = PyUnicode_FromFormatV(format, values);
  va_end(values);
  if (message) PyErr_Format(type, "%s: %U", call->operation->method.ml_name, message);
  Py_XDECREF(message);
}

void py_blame(py_call *call, int parameter) {
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  if (type == PyExc_TypeError || type == PyExc_ValueError || type == PyExc_RuntimeError ||
      type == PyExc_OverflowError || type == PyExc_IndexError) {
    py_fail(call, type, "%U: %S", call->operation->names[parameter], error ? error : type);
    Py_DECREF(type);
    Py_XDECREF(error);
    Py_XDECREF(traceback);
  } else {
    PyErr_Restore(type, error, traceback);
  }
  call->failed = true;
}

static PyObject *exception_for(tsv_status status) {
  switch (status) {
  case TSV_ERROR_TYPE: return PyExc_TypeError;
  case TSV_ERROR_VALUE: return PyExc_ValueError;
  case TSV_ERROR_INDEX: return PyExc_IndexError;
  case TSV_ERROR_OVERFLOW: return PyExc_OverflowError;
  case TSV_ERROR_MEMORY: return PyExc_MemoryError;
  case TSV_ERROR_UNSUPPORTED: return PyExc_NotImplementedError;
  default: return PyExc_RuntimeError;
  }
}

bool py_check(tsv_status status) {
  /* Formatting, unlike PyErr_SetString, survives a message that is not UTF-8. */
  if (status != TSV_OK) PyErr_Format(exception_for(status), "%s", tsv_last_error());
  return status == TSV_OK;
}

bool py_check_queued(tsv_status status, bool earlier_call) {
  if (py_check(status)) return true;
  if (!tsv_last_error_is_bad_data()) return false;
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  PyErr_NormalizeException(&type, &error, &traceback);
  /* The traceback points at the call that polled, which is not to blame. */
  if (PyObject_SetAttrString(error, "found_late", Py_True) == 0 && earlier_call)
    Py_XDECREF(PyObject_CallMethod(error, "add_note", "s",
                                   "An earlier call caused this; TENSIEVE_SYNC=1 shows which."));
  PyErr_Restore(type, error, traceback);
  return false;
}

void py_check_step(py_call *call, tsv_status status) {
  if (status == TSV_OK) return;
  const char *message = tsv_last_error(), *colon = strstr(message, ": ");
  py_fail(call, exception_for(status), "%s", colon ? colon + 2 : message);
}
