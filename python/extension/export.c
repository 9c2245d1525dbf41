/* From a Python object to a DLTensor, by whichever protocol its framework speaks fastest. */
#include "extension.h"

/* What NumPy's __array_struct__ holds: version 3 of its array interface. */
typedef struct array_interface {
  int two, rank;
  char kind;
  int item_size, flags;
  Py_ssize_t *shape, *strides;
  void *data;
} array_interface;
enum { ARRAY_WRITEABLE = 0x400 };

static bool set_rank(py_operand *operand, Py_ssize_t rank) {
  if (rank < 0 || rank > TSV_MAX_RANK) {
    PyErr_Format(PyExc_ValueError, "the rank is %zd, but at most %d is allowed", rank,
                 TSV_MAX_RANK);
    return false;
  }
  operand->view.ndim = (int32_t)rank;
  operand->view.shape = operand->shape;
  operand->view.strides = operand->strides;
  return true;
}

static bool is_empty(const DLTensor *view) {
  for (int axis = 0; axis < view->ndim; axis++)
    if (view->shape[axis] == 0) return true;
  return false;
}

/* Pinned memory is the CPU's, and managed memory is CUDA's. */
static DLDevice canonical_device(DLDevice device) {
  const DLDeviceType type = device.device_type;
  if (type == kDLCPU || type == kDLCUDAHost || type == kDLROCMHost) return (DLDevice){kDLCPU, 0};
  return (DLDevice){type == kDLCUDAManaged ? kDLCUDA : type, device.device_id};
}

static bool from_dltensor(const DLTensor *source, py_operand *operand) {
  DLTensor *view = &operand->view;
  *view = *source;
  if (!set_rank(operand, source->ndim)) return false;
  if (!source->strides) view->strides = NULL;
  for (int axis = 0; axis < source->ndim; axis++) {
    operand->shape[axis] = source->shape[axis];
    if (source->strides) operand->strides[axis] = source->strides[axis];
  }
  view->device = canonical_device(view->device);

  if (py_dtype_of(view) == TSV_NO_DTYPE) {
    PyErr_Format(PyExc_TypeError, "the type with DLPack code %d and %d bits is not supported",
                 view->dtype.code, view->dtype.bits * view->dtype.lanes);
    return false;
  }
  if (!view->data && !is_empty(view)) {
    PyErr_SetString(PyExc_TypeError, "the tensor has no memory, as is the case with a meta tensor");
    return false;
  }
  return true;
}

/* Takes the type from an array's `dtype`, which unlike DLPack can name those of ml_dtypes, and
 * turns strides in bytes into strides in elements. */
static bool finish_array(PyObject *array, void *data, DLDevice device, py_operand *operand) {
  static PyObject *interned;
  PyObject *type = py_attribute(array, "dtype", &interned);
  if (!type) return false;
  const tsv_dtype dtype = py_framework_dtype(operand->framework, type);
  Py_DECREF(type);
  if (!dtype) return false;

  DLTensor *view = &operand->view;
  view->data = data;
  view->byte_offset = 0;
  view->device = device;
  view->dtype = tsv_dtype_to_dlpack(dtype);
  const int64_t width = (int64_t)tsv_dtype_size(dtype);
  for (int axis = 0; axis < view->ndim; axis++) {
    const int64_t bytes = operand->strides[axis];
    if (bytes % width != 0 && view->shape[axis] > 1 && !is_empty(view)) {
      PyErr_Format(PyExc_ValueError,
                   "the stride of axis %d is %lld bytes, but must be a multiple of the %lld bytes "
                   "of an element",
                   axis, (long long)bytes, (long long)width);
      return false;
    }
    operand->strides[axis] = bytes / width;
  }
  return true;
}

static bool from_array_interface(PyObject *array, const array_interface *source,
                                 py_operand *operand) {
  if (!set_rank(operand, source->rank)) return false;
  for (int axis = 0; axis < source->rank; axis++) {
    operand->shape[axis] = source->shape[axis];
    operand->strides[axis] = source->strides[axis];
  }
  operand->read_only = !(source->flags & ARRAY_WRITEABLE);
  return finish_array(array, source->data, (DLDevice){kDLCPU, 0}, operand);
}

/* `layout` is (address, CUDA device, shape, strides in bytes). */
static bool from_cuda_layout(PyObject *array, PyObject *layout, py_operand *operand) {
  void *data = PyLong_AsVoidPtr(PyTuple_GetItem(layout, 0));
  const DLDevice device = {kDLCUDA, (int32_t)PyLong_AsLong(PyTuple_GetItem(layout, 1))};
  PyObject *shape = PyTuple_GetItem(layout, 2), *strides = PyTuple_GetItem(layout, 3);
  if (!set_rank(operand, PyTuple_Size(shape))) return false;
  for (int axis = 0; axis < operand->view.ndim; axis++) {
    operand->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
    operand->strides[axis] = PyLong_AsLongLong(PyTuple_GetItem(strides, axis));
  }
  return !PyErr_Occurred() && finish_array(array, data, device, operand);
}

/* A DLPack capsule is left unconsumed, so that dropping it releases the tensor. */
static bool from_capsule(PyObject *object, PyObject *capsule, py_operand *operand) {
  if (PyCapsule_IsValid(capsule, NULL))
    return from_array_interface(object, PyCapsule_GetPointer(capsule, NULL), operand);
  if (PyCapsule_IsValid(capsule, UNVERSIONED_CAPSULE)) {
    const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, UNVERSIONED_CAPSULE);
    /* The old form cannot say "read-only", so only a framework that we know is trusted. */
    operand->read_only = !operand->framework->empty;
    return from_dltensor(&managed->dl_tensor, operand);
  }
  const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE);
  if (!managed) return false;
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    PyErr_Format(PyExc_TypeError, "DLPack %u is not supported", managed->version.major);
    return false;
  }
  operand->read_only =
      managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED);
  return from_dltensor(&managed->dl_tensor, operand);
}

/* A framework explains a refusal in terms of its internals. A stranger's reason is left alone. */
static bool explain_refusal(const py_framework *framework) {
  if (!framework->empty) return false;
  if (PyErr_ExceptionMatches(PyExc_RuntimeError) || PyErr_ExceptionMatches(PyExc_BufferError))
    PyErr_SetString(PyExc_TypeError,
                    "only a strided tensor in memory can be read, not one that is sparse, nested, "
                    "quantized, on the meta device or inside a function transform");
  return false;
}

bool py_export(PyObject *object, py_operand *operand) {
  const py_framework *framework = py_framework_of(object);
  if (!framework) return false;
  operand->object = object;
  operand->framework = framework;
  operand->read_only = false;

  if (framework->before_export) {
    PyObject *none = PyObject_CallFunctionObjArgs(framework->before_export, object, NULL);
    if (!none) return false;
    Py_DECREF(none);
  }
  if (framework->exchange) {
    DLTensor source;
    if (framework->exchange->dltensor_from_py_object_no_sync(object, &source) != 0)
      return explain_refusal(framework);
    return from_dltensor(&source, operand);
  }
  operand->owner = PyObject_CallFunctionObjArgs(framework->export, object, NULL);
  if (!operand->owner) return explain_refusal(framework);
  return PyTuple_CheckExact(operand->owner) ? from_cuda_layout(object, operand->owner, operand)
                                            : from_capsule(object, operand->owner, operand);
}

/* The bytes from the first element to the end of the last. The library refuses an overflow. */
static unsigned long long span_of(const DLTensor *view) {
  if (is_empty(view)) return 0;
  uint64_t elements = 1, dense = 1;
  for (int axis = view->ndim - 1; axis >= 0; dense *= (uint64_t)view->shape[axis--])
    elements +=
        (uint64_t)(view->shape[axis] - 1) * (view->strides ? (uint64_t)view->strides[axis] : dense);
  return elements * (view->dtype.bits / 8u);
}

bool py_export_argument(PyObject *object, bool written, py_operand *operand) {
  if (!py_export(object, operand)) return false;
  if (written && operand->read_only) {
    PyErr_SetString(PyExc_ValueError, "the array is read-only");
    return false;
  }
  if (!operand->framework->vet) return true;

  PyObject *plain = PyObject_CallFunction(operand->framework->vet, "OOK", object,
                                          written ? Py_True : Py_False, span_of(&operand->view));
  if (!plain) return false;
  bool exported = true;
  if (plain != object) {
    Py_CLEAR(operand->owner);
    exported = py_export(plain, operand);
    operand->object = object;
    if (!operand->owner) operand->owner = Py_NewRef(plain);
  }
  Py_DECREF(plain);
  return exported;
}
