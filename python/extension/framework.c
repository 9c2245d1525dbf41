/* The C view of tensieve._frameworks, which is asked once for each type of tensor. */
#include "extension.h"

static PyObject *frameworks; /* from a type to a capsule of its py_framework; never shrinks */

/* Borrows the fields of `source`, a named tuple. */
static bool unpack(PyObject *source, py_framework *f) {
  PyObject *exchange;
  if (!PyArg_ParseTuple(source, "OOOOOOOOOOOp", &f->export, &exchange, &f->dtype_name, &f->empty,
                        &f->stream, &f->before_export, &f->vet, &f->before_call, &f->mark_written,
                        &f->keep_alive, &f->as_int64, &f->pools_memory))
    return false;
  PyObject **optional[] = {&f->empty,       &f->stream,       &f->before_export, &f->vet,
                           &f->before_call, &f->mark_written, &f->keep_alive,    &f->as_int64};
  for (size_t i = 0; i < sizeof optional / sizeof optional[0]; i++)
    if (*optional[i] == Py_None) *optional[i] = NULL;

  if (PyCapsule_IsValid(exchange, "dlpack_exchange_api")) {
    const DLPackExchangeAPI *api = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
    if (api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync)
      f->exchange = api;
  }
  f->dtypes = PyDict_New();
  return f->dtypes != NULL;
}

static const py_framework *learn(PyObject *type) {
  PyObject *module = PyImport_ImportModule("tensieve._frameworks");
  if (!module) return NULL;
  PyObject *source = PyObject_CallMethod(module, "framework_of", "(O)", type);
  Py_DECREF(module);
  if (!source) return NULL;

  py_framework *framework = PyMem_Calloc(1, sizeof *framework);
  PyObject *capsule = framework ? PyCapsule_New(framework, NULL, NULL) : PyErr_NoMemory();
  const bool stored =
      capsule && unpack(source, framework) && PyDict_SetItem(frameworks, type, capsule) == 0;
  Py_XDECREF(capsule);
  if (stored) return framework;
  PyMem_Free(framework);
  Py_DECREF(source);
  return NULL;
}

static const py_framework *framework_of_type(PyObject *type) {
  static PyObject *latest_type;
  static const py_framework *latest;
  if (type == latest_type) return latest;

  if (!frameworks) frameworks = PyDict_New();
  if (!frameworks) return NULL;
  PyObject *capsule = PyDict_GetItem(frameworks, type);
  if (!capsule) return learn(type);
  latest_type = type;
  latest = PyCapsule_GetPointer(capsule, NULL);
  return latest;
}

const py_framework *py_framework_of(PyObject *object) {
  return framework_of_type((PyObject *)Py_TYPE(object));
}

const py_framework *py_device_array_framework(void) {
  PyObject *module = PyImport_ImportModule("tensieve._array");
  PyObject *type = module ? PyObject_GetAttrString(module, "DeviceArray") : NULL;
  const py_framework *framework = type ? framework_of_type(type) : NULL;
  Py_XDECREF(type);
  Py_XDECREF(module);
  return framework;
}

tsv_dtype py_dtype_named(PyObject *name) {
  for (tsv_dtype dtype = TSV_BOOL; tsv_dtype_name(dtype); dtype++)
    if (PyUnicode_CompareWithASCIIString(name, tsv_dtype_name(dtype)) == 0) return dtype;
  PyErr_Format(PyExc_TypeError, "the type %U is not supported", name);
  return TSV_NO_DTYPE;
}

tsv_dtype py_framework_dtype(const py_framework *framework, PyObject *dtype) {
  PyObject *code = PyDict_GetItemWithError(framework->dtypes, dtype);
  if (code) return (tsv_dtype)PyLong_AsLong(code);
  if (PyErr_Occurred()) return TSV_NO_DTYPE;

  PyObject *name = PyObject_CallFunctionObjArgs(framework->dtype_name, dtype, NULL);
  if (!name) return TSV_NO_DTYPE;
  const tsv_dtype found = py_dtype_named(name);
  Py_DECREF(name);
  code = found ? PyLong_FromLong(found) : NULL;
  const bool stored = code && PyDict_SetItem(framework->dtypes, dtype, code) == 0;
  Py_XDECREF(code);
  return stored ? found : TSV_NO_DTYPE;
}

bool py_framework_stream(const py_framework *framework, DLDevice device, void **stream) {
  *stream = NULL;
  if (framework->exchange)
    return framework->exchange->current_work_stream(device.device_type, device.device_id, stream) ==
           0;
  if (!framework->stream) return true;
  PyObject *address = PyObject_CallFunction(framework->stream, "i", device.device_id);
  if (!address) return false;
  *stream = PyLong_AsVoidPtr(address);
  Py_DECREF(address);
  return !PyErr_Occurred();
}
