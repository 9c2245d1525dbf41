/* The memory of a DeviceArray: a tensor of the library's own, shared between DLPack capsules. */
#include "extension.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A consumer may let go on any thread, and after Python has ended, so this needs no GIL. */
typedef struct block {
  DLTensor tensor;
  int64_t strides[TSV_MAX_RANK]; /* since DLPack 1.2 they cannot be left out */
  atomic_long shares;
} block;

static void drop_share(block *memory) {
  if (--memory->shares > 0) return;
  tsv_tensor_free(&memory->tensor);
  free(memory);
}

static void delete_versioned(DLManagedTensorVersioned *managed) {
  drop_share(managed->manager_ctx);
  free(managed);
}

static void delete_unversioned(DLManagedTensor *managed) {
  drop_share(managed->manager_ctx);
  free(managed);
}

/* A consumer that takes over a share renames its capsule. */
static void destroy_capsule(PyObject *capsule) {
  const bool versioned = PyCapsule_IsValid(capsule, VERSIONED_CAPSULE);
  if (!versioned && !PyCapsule_IsValid(capsule, UNVERSIONED_CAPSULE)) return;
  void *managed = PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule));
  PyThreadState *thread = PyEval_SaveThread(); /* freeing may wait for the device */
  if (versioned)
    delete_versioned(managed);
  else
    delete_unversioned(managed);
  PyEval_RestoreThread(thread);
}

static PyObject *new_share(block *memory, bool versioned, uint64_t flags) {
  union {
    DLManagedTensorVersioned versioned;
    DLManagedTensor unversioned;
  } *managed = malloc(sizeof *managed);
  if (!managed) return PyErr_NoMemory();
  if (versioned)
    managed->versioned = (DLManagedTensorVersioned){{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                                                    memory,
                                                    delete_versioned,
                                                    flags,
                                                    memory->tensor};
  else
    managed->unversioned = (DLManagedTensor){memory->tensor, memory, delete_unversioned};

  PyObject *capsule =
      PyCapsule_New(managed, versioned ? VERSIONED_CAPSULE : UNVERSIONED_CAPSULE, destroy_capsule);
  if (capsule)
    memory->shares++;
  else
    free(managed);
  return capsule;
}

static void set_row_major_strides(block *memory) {
  DLTensor *tensor = &memory->tensor;
  tensor->strides = memory->strides;
  int64_t stride = 1;
  for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
    tensor->strides[axis] = stride;
    if (tensor->data) stride *= tensor->shape[axis];
  }
}

PyObject *py_allocate_capsule(PyObject *Py_UNUSED(module), PyObject *values) {
  PyObject *extents, *dtype_name;
  int device_type, device_id;
  if (!PyArg_ParseTuple(values, "O!Uii", &PyTuple_Type, &extents, &dtype_name, &device_type,
                        &device_id))
    return NULL;
  py_shape shape = {0};
  for (; shape.rank < PyTuple_Size(extents) && shape.rank < TSV_MAX_RANK; shape.rank++)
    shape.extents[shape.rank] = PyLong_AsLongLong(PyTuple_GetItem(extents, shape.rank));
  const tsv_dtype dtype = py_dtype_named(dtype_name);
  if (PyErr_Occurred()) return NULL;

  block *memory = calloc(1, sizeof *memory);
  if (!memory) return PyErr_NoMemory();
  memory->shares = 1;
  const DLDevice device = {(DLDeviceType)device_type, device_id};
  PyObject *allocated = NULL;
  if (py_check(tsv_tensor_alloc(device, dtype, shape.rank, shape.extents, &memory->tensor))) {
    set_row_major_strides(memory);
    allocated = Py_BuildValue("Ns", new_share(memory, true, 0), tsv_device_name(device));
  }
  drop_share(memory);
  return allocated;
}

PyObject *py_share_capsule(PyObject *Py_UNUSED(module), PyObject *values) {
  PyObject *capsule;
  int versioned, copied;
  if (!PyArg_ParseTuple(values, "Opp", &capsule, &versioned, &copied)) return NULL;
  const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE);
  if (!managed) return NULL;
  return new_share(managed->manager_ctx, versioned, copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
}
