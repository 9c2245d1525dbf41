/* Calling an operation from Python: matching values to parameters, running its body, and returning
 * its results. A function's docstring is the only place that lists its parameters. */
#include "extension.h"

#include <string.h>

bool py_read_signature(py_operation *operation) {
  bool keyword_only = false;
  operation->count = operation->positional = 0;
  const char *at = strchr(operation->method.ml_doc, '(') + 1;
  for (; *at != ')'; at += strcspn(at, ",)"), at += strspn(at, ", ")) {
    if (*at == '*') {
      keyword_only = true;
      continue;
    }
    const size_t length = strcspn(at, ",=)");
    PyObject *name = PyUnicode_FromStringAndSize(at, (Py_ssize_t)length);
    if (!name) return false;
    PyUnicode_InternInPlace(&name);
    const int parameter = operation->count++;
    operation->names[parameter] = name;
    operation->required[parameter] = at[length] != '=';
    if (!keyword_only) operation->positional++;
    if (PyUnicode_CompareWithASCIIString(name, "out") == 0) operation->out = parameter;
  }
  return true;
}

static int find_parameter(const py_operation *operation, PyObject *keyword) {
  /* A keyword that was spelt in source code is interned. */
  for (int parameter = 0; parameter < operation->count; parameter++)
    if (operation->names[parameter] == keyword) return parameter;
  for (int parameter = 0; parameter < operation->count; parameter++)
    if (PyUnicode_Compare(operation->names[parameter], keyword) == 0) return parameter;
  return -1;
}

static bool refuse(const py_operation *operation, const char *problem, PyObject *name) {
  PyErr_Format(PyExc_TypeError, "%s() %s argument '%U'", operation->method.ml_name, problem, name);
  return false;
}

/* Sorts a vectorcall's values by parameter, with NULL for those left out. */
static bool bind_values(const py_operation *operation, PyObject *const *values, Py_ssize_t count,
                        PyObject *keywords, PyObject **arguments) {
  if (count > operation->positional) {
    PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments, but %zd were given",
                 operation->method.ml_name, operation->positional, count);
    return false;
  }
  for (int parameter = 0; parameter < operation->count; parameter++)
    arguments[parameter] = parameter < count ? values[parameter] : NULL;

  const Py_ssize_t keyword_count = keywords ? PyTuple_Size(keywords) : 0;
  for (Py_ssize_t k = 0; k < keyword_count; k++) {
    PyObject *keyword = PyTuple_GetItem(keywords, k);
    const int parameter = find_parameter(operation, keyword);
    if (parameter < 0) return refuse(operation, "got an unexpected keyword", keyword);
    if (arguments[parameter]) return refuse(operation, "got multiple values for", keyword);
    arguments[parameter] = values[count + k];
  }

  for (int parameter = 0; parameter < operation->count; parameter++)
    if (operation->required[parameter] && !arguments[parameter])
      return refuse(operation, "is missing the required", operation->names[parameter]);
  return true;
}

static void release(py_call *call) {
  /* A capsule's destructor may run Python code, which must not find an error raised. */
  PyObject *type, *error, *traceback;
  PyErr_Fetch(&type, &error, &traceback);
  for (int i = 0; i < call->operand_count; i++)
    Py_XDECREF(call->operands[i].owner);
  for (int result = 0; result < call->result_count; result++)
    Py_XDECREF(call->results[result]);
  Py_XDECREF(call->kept);
  PyErr_Restore(type, error, traceback);
}

PyObject *py_invoke(const py_operation *operation, PyObject *const *values, Py_ssize_t count,
                    PyObject *keywords) {
  py_call call;
  memset(&call, 0, offsetof(py_call, operands));
  call.operation = operation;
  call.context.struct_size = sizeof call.context;
  call.result_count = 1;
  if (!bind_values(operation, values, count, keywords, call.arguments)) return NULL;
  operation->body(&call);
  PyObject *returned = call.failed ? NULL : py_pack_results(&call);
  release(&call);
  return returned;
}
