/* Shapes, and new tensors of a framework. */
#include "extension.h"

py_shape py_shape_of(const DLTensor *tensor) {
  py_shape shape = {.rank = tensor->ndim};
  for (int axis = 0; axis < shape.rank; axis++)
    shape.extents[axis] = tensor->shape[axis];
  return shape;
}

py_shape py_broadcast(const DLTensor *a, const DLTensor *b) {
  const DLTensor *shorter = a->ndim < b->ndim ? a : b;
  py_shape shape = py_shape_of(shorter == a ? b : a);
  int64_t *extents = shape.extents + (shape.rank - shorter->ndim);
  for (int axis = 0; axis < shorter->ndim; axis++)
    if (extents[axis] == 1) extents[axis] = shorter->shape[axis];
  return shape;
}

PyObject *py_tuple_of(int rank, const int64_t *extents) {
  PyObject *tuple = PyTuple_New(rank);
  for (int axis = 0; tuple && axis < rank; axis++) {
    PyObject *extent = PyLong_FromLongLong(extents[axis]);
    if (!extent || PyTuple_SetItem(tuple, axis, extent) < 0) Py_CLEAR(tuple);
  }
  return tuple;
}

bool py_same_shape(const py_shape *a, const py_shape *b) {
  bool same = a->rank == b->rank;
  for (int axis = 0; same && axis < a->rank; axis++)
    same = a->extents[axis] == b->extents[axis];
  return same;
}

void py_fail_shape(py_call *call, int parameter, const DLTensor *tensor, const char *demand,
                   const py_shape *wanted) {
  PyObject *found = py_tuple_of(tensor->ndim, tensor->shape);
  PyObject *needed = found ? py_tuple_of(wanted->rank, wanted->extents) : NULL;
  if (needed)
    py_fail(call, PyExc_ValueError, "%U has shape %R, but %s %R", call->operation->names[parameter],
            found, demand, needed);
  call->failed = true;
  Py_XDECREF(found);
  Py_XDECREF(needed);
}

static const char *problem_with(const py_shape *shape, tsv_dtype dtype) {
  int64_t bytes = (int64_t)tsv_dtype_size(dtype);
  for (int axis = 0; axis < shape->rank; axis++) {
    const int64_t extent = shape->extents[axis];
    if (extent < 0) return "has a negative extent";
    if (extent > 0 && __builtin_mul_overflow(bytes, extent, &bytes)) return "overflows 64 bits";
  }
  return NULL;
}

static PyObject *name_of(tsv_dtype dtype) {
  static PyObject *names[TSV_FLOAT8_E5M2 + 1];
  if (!names[dtype]) names[dtype] = PyUnicode_InternFromString(tsv_dtype_name(dtype));
  return names[dtype];
}

PyObject *py_allocate(py_call *call, const py_operand *like, const py_shape *shape, tsv_dtype dtype,
                      py_operand *operand) {
  PyObject *extents = name_of(dtype) ? py_tuple_of(shape->rank, shape->extents) : NULL;
  const char *problem = problem_with(shape, dtype);
  PyObject *tensor = NULL;
  if (extents && problem)
    py_fail(call, PyExc_ValueError, "a result of shape %R %s", extents, problem);
  else if (extents && !like->framework->empty)
    py_fail(call, PyExc_TypeError, "a new %R cannot be made, so out is needed",
            Py_TYPE(like->object));
  else if (extents)
    tensor = PyObject_CallFunction(like->framework->empty, "OOOii", like->object, extents,
                                   dtype == py_dtype_of(&like->view) ? Py_None : name_of(dtype),
                                   (int)like->view.device.device_type, like->view.device.device_id);
  Py_XDECREF(extents);

  if (tensor && py_export(tensor, operand)) return tensor;
  Py_XDECREF(tensor);
  call->failed = true;
  return NULL;
}
