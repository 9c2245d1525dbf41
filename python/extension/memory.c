/* The memory of a DeviceArray: a tensor of the library's own, shared between DLPack capsules. */
#include "extension.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A consumer may let go on any thread, and after Python has ended, so this needs no GIL. */
typedef struct block {
  DLTensor storage; /* the bytes, as tsv_tensor_alloc made them */
  DLTensor tensor;
  int64_t shape[TSV_MAX_RANK], strides[TSV_MAX_RANK];
  atomic_long shares;
  bool lent; /* to a consumer, whose work on it may be on any stream */
} block;

static void drop_share(block *memory) {
  if (--memory->shares > 0) return;
  tsv_tensor_free(&memory->storage);
  free(memory);
}

/* Freeing may wait for the device. */
static void drop_share_without_gil(block *memory) {
  PyThreadState *thread = PyEval_SaveThread();
  drop_share(memory);
  PyEval_RestoreThread(thread);
}

/* ---- Spare blocks ----------------------------------------------------------------------------
 * A driver's allocation costs more than most kernels, so a dropped array's block is kept for the
 * next of its size. All work on a block that was never lent is in order on the default stream. */

enum { MAX_SPARES = 32, MAX_SPARE_BYTES = 1 << 30 };

/* Oldest first, and guarded by the GIL. */
static block *spares[MAX_SPARES];
static int spare_count;
static int64_t spare_bytes;

static int64_t bytes_of(const block *memory) { return memory->storage.shape[0]; }

static block *remove_spare(int place) {
  block *memory = spares[place];
  for (spare_count--; place < spare_count; place++)
    spares[place] = spares[place + 1];
  spare_bytes -= bytes_of(memory);
  return memory;
}

static void keep_spare(block *memory) {
  while (spare_count == MAX_SPARES || spare_bytes + bytes_of(memory) > MAX_SPARE_BYTES)
    drop_share_without_gil(remove_spare(0));
  spares[spare_count++] = memory;
  spare_bytes += bytes_of(memory);
}

/* A block with one share. */
static block *obtain_block(DLDevice device, int64_t bytes) {
  for (int place = spare_count - 1; place >= 0; place--)
    if (bytes_of(spares[place]) == bytes && py_same_device(spares[place]->storage.device, device))
      return remove_spare(place);

  DLTensor storage;
  tsv_status status = tsv_tensor_alloc(device, TSV_UINT8, 1, &bytes, &storage);
  while (status == TSV_ERROR_MEMORY && spare_count > 0) {
    drop_share_without_gil(remove_spare(0));
    status = tsv_tensor_alloc(device, TSV_UINT8, 1, &bytes, &storage);
  }
  if (!py_check(status)) return NULL;
  block *memory = malloc(sizeof *memory);
  if (memory) {
    *memory = (block){.storage = storage, .shares = 1};
  } else {
    tsv_tensor_free(&storage);
    PyErr_NoMemory();
  }
  return memory;
}

static void release_block(block *memory) {
  if (memory->lent || bytes_of(memory) > MAX_SPARE_BYTES)
    drop_share_without_gil(memory);
  else
    keep_spare(memory);
}

/* ---- Capsules -------------------------------------------------------------------------------- */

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
  release_block(versioned ? ((DLManagedTensorVersioned *)managed)->manager_ctx
                          : ((DLManagedTensor *)managed)->manager_ctx);
  free(managed);
}

/* Takes over one share of `memory`. */
static PyObject *new_capsule(block *memory, bool versioned, uint64_t flags) {
  union {
    DLManagedTensorVersioned versioned;
    DLManagedTensor unversioned;
  } *managed = malloc(sizeof *managed);
  const DLPackVersion version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  if (managed && versioned)
    managed->versioned =
        (DLManagedTensorVersioned){version, memory, delete_versioned, flags, memory->tensor};
  else if (managed)
    managed->unversioned = (DLManagedTensor){memory->tensor, memory, delete_unversioned};

  const char *name = versioned ? VERSIONED_CAPSULE : UNVERSIONED_CAPSULE;
  PyObject *capsule = managed ? PyCapsule_New(managed, name, destroy_capsule) : PyErr_NoMemory();
  if (capsule) return capsule;
  free(managed);
  drop_share(memory);
  return NULL;
}

/* Since DLPack 1.2 even row-major strides are spelt out. */
static void describe_tensor(block *memory, const py_shape *shape, tsv_dtype dtype) {
  memory->tensor = tsv_host_tensor(memory->storage.data, dtype, shape->rank, memory->shape);
  memory->tensor.device = memory->storage.device;
  memory->tensor.strides = memory->strides;
  int64_t stride = 1;
  for (int axis = shape->rank - 1; axis >= 0; stride *= memory->shape[axis--]) {
    memory->shape[axis] = shape->extents[axis];
    memory->strides[axis] = stride;
  }
}

/* The shape is that of a tensor or of a result, so it has been checked. */
PyObject *py_allocate_capsule(PyObject *Py_UNUSED(module), PyObject *values) {
  PyObject *extents, *dtype_name;
  int device_type, device_id;
  if (!PyArg_ParseTuple(values, "O!Uii", &PyTuple_Type, &extents, &dtype_name, &device_type,
                        &device_id))
    return NULL;
  const tsv_dtype dtype = py_dtype_named(dtype_name);
  int64_t bytes = (int64_t)tsv_dtype_size(dtype);
  py_shape shape = {0};
  for (; shape.rank < PyTuple_Size(extents) && shape.rank < TSV_MAX_RANK; shape.rank++) {
    shape.extents[shape.rank] = PyLong_AsLongLong(PyTuple_GetItem(extents, shape.rank));
    bytes *= shape.extents[shape.rank];
  }
  const DLDevice device = {(DLDeviceType)device_type, device_id};
  block *memory = PyErr_Occurred() ? NULL : obtain_block(device, bytes);
  if (!memory) return NULL;
  /* The library gives ordinary memory in place of pinned or managed memory. */
  if (!py_same_device(memory->storage.device, device)) {
    drop_share(memory);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): that was its only share. */
    return PyErr_Format(PyExc_NotImplementedError, "cannot allocate on DLPack device (%d, %d)",
                        device_type, device_id);
  }
  describe_tensor(memory, &shape, dtype);
  return Py_BuildValue("Ns", new_capsule(memory, true, 0), tsv_device_name(device));
}

PyObject *py_share_capsule(PyObject *Py_UNUSED(module), PyObject *values) {
  PyObject *capsule;
  int versioned, copied;
  if (!PyArg_ParseTuple(values, "Opp", &capsule, &versioned, &copied)) return NULL;
  const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE);
  if (!managed) return NULL;
  block *memory = managed->manager_ctx;
  memory->lent = true;
  memory->shares++;
  return new_capsule(memory, versioned, copied ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
}
