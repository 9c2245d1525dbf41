/* The results of a call: taken from `out`, or made by the framework of the first tensor. */
#include "extension.h"

void py_expect_results(py_call *call, int count) {
  call->result_count = count;
  PyObject *out = call->arguments[call->operation->out];
  if (py_given(call, call->operation->out) && !(PyTuple_Check(out) && PyTuple_Size(out) == count))
    py_fail(call, PyExc_TypeError, "out must be a tuple of %d, each a tensor or None", count);
}

static PyObject *supplied(const py_call *call, int result) {
  if (call->failed || !py_given(call, call->operation->out)) return NULL;
  PyObject *out = call->arguments[call->operation->out];
  if (call->result_count > 1) out = PyTuple_GetItem(out, result);
  return out == Py_None ? NULL : out;
}

bool py_supplied(const py_call *call, int result) { return supplied(call, result) != NULL; }

const DLTensor *py_output(py_call *call, int result, PyObject *object) {
  const py_operand *operand = py_operand_from(call, call->operation->out, object, true);
  if (!operand) return &py_placeholder;
  call->written[result] = operand;
  call->results[result] = Py_NewRef(object);
  return &operand->view;
}

const DLTensor *py_result(py_call *call, int result, const py_shape *shape, tsv_dtype dtype) {
  PyObject *out = supplied(call, result);
  if (out) return py_output(call, result, out);
  if (call->failed) return &py_placeholder;

  py_operand *operand = py_new_operand(call);
  call->results[result] = py_allocate(call, call->first, shape, dtype, operand);
  if (call->failed) return &py_placeholder;
  py_admit(call, operand);
  return &operand->view;
}

const DLTensor *py_result_of_shape(py_call *call, int result, const py_shape *shape,
                                   tsv_dtype dtype, int parameter) {
  const DLTensor *out = py_result(call, result, shape, dtype);
  const py_shape found = py_shape_of(out);
  if (call->failed || py_same_shape(&found, shape)) return out;
  char demand[64];
  PyOS_snprintf(demand, sizeof demand, "%s asks for",
                PyUnicode_AsUTF8AndSize(call->operation->names[parameter], NULL));
  py_fail_shape(call, call->operation->out, out, demand, shape);
  return out;
}

const DLTensor *py_gradient(py_call *call, int result, int parameter, tsv_dtype dtype) {
  const py_shape shape = py_shape_from(call, parameter, call->arguments[parameter]);
  return py_result_of_shape(call, result, &shape, dtype, parameter);
}

const DLTensor *py_optional_gradient(py_call *call, int result, int parameter, tsv_dtype dtype) {
  if (py_given(call, parameter)) return py_gradient(call, result, parameter, dtype);
  PyObject *out = supplied(call, result);
  return out ? py_output(call, result, out) : NULL;
}

PyObject *py_pack_results(const py_call *call) {
  if (call->result_count == 1) return Py_NewRef(call->results[0]);

  PyObject *items[MAX_RESULTS] = {NULL};
  bool all_supplied = true;
  for (int result = 0; result < call->result_count; result++) {
    items[result] = call->results[result] ? call->results[result] : Py_None;
    if (call->results[result] && !call->written[result]) all_supplied = false;
  }
  PyObject *out = call->arguments[call->operation->out];
  PyObject *type = call->result_type ? call->result_type : (PyObject *)&PyTuple_Type;
  if (all_supplied && out && (PyObject *)Py_TYPE(out) == type) return Py_NewRef(out);
  if (call->result_type)
    return PyObject_CallFunctionObjArgs(call->result_type, items[0], items[1], items[2], NULL);
  return PyTuple_Pack(call->result_count, items[0], items[1], items[2]);
}
