/* One call in progress: its context, its device and its scratch. */
#ifndef TSV_CORE_OPERATION_H
#define TSV_CORE_OPERATION_H

#include "core/error.h"
#include "core/registry.h"

#include <string.h>

enum { MAX_SCRATCH_BLOCKS = 32, SCRATCH_ALIGNMENT = 256, STACK_SCRATCH_BYTES = 4096 };

typedef struct operation {
  tsv_call call; /* first, so that its callbacks find the rest */
  tsv_context context;
  const device *device;     /* of the first tensor */
  DLDevice given_id;        /* as that tensor names it */
  const char *first_tensor; /* for messages */
  uintptr_t address_bits;   /* of a handle: all of them, or none where handles are no addresses */
  int block_count;
  struct {
    void *handle;
    size_t bytes;
  } blocks[MAX_SCRATCH_BLOCKS];
  /* Small calls on the CPU allocate nothing. */
  size_t stack_used;
  _Alignas(SCRATCH_ALIGNMENT) char stack[STACK_SCRATCH_BYTES];
} operation;

#define REFUSE(op, status, ...) TSV_FAIL((op)->call.operation, status, __VA_ARGS__)

tsv_status tsv_begin(operation *op, const char *name, const tsv_context *context);

/* Binds the operation to a device, or refuses one other than that which it has. */
tsv_status tsv_use_device(operation *op, const char *tensor_name, DLDevice id);

/* Starts the CPU's threads for a call on that many elements, so that a failure comes before the
 * first write. No call with fewer is worth a second thread. */
enum { FEWEST_SHARED_ELEMENTS = 4096 };
tsv_status tsv_start_threads(const operation *op);
static inline tsv_status start_threads_for(const operation *op, int64_t elements) {
  return elements < FEWEST_SHARED_ELEMENTS ? TSV_OK : tsv_start_threads(op);
}

/* Frees the scratch, honours TENSIEVE_SYNC, and returns the call's status. */
tsv_status tsv_end(operation *op, tsv_status status);

/* Copies the caller's version of a struct that begins with its size. One from a later header is
 * accepted while its further fields are zero. */
tsv_status tsv_copy_struct(const char *operation_name, const char *name, const void *theirs,
                           void *ours, size_t size);

/* The same, with zeros for NULL and for the fields that the caller's version lacks. */
static inline tsv_status read_struct(const char *operation_name, const char *name,
                                     const void *theirs, void *ours, size_t size) {
  memset(ours, 0, size);
  return theirs ? tsv_copy_struct(operation_name, name, theirs, ours, size) : TSV_OK;
}

static inline bool has_addresses(const operation *op) { return op->address_bits; }

tsv_status tsv_refuse_kernel(const operation *op, tsv_kernel kernel, tsv_dtype dtype)
    __attribute__((cold));

/* Fails, naming all three, if the device lacks this kernel for this type. */
static inline tsv_status tsv_require_kernel(const operation *op, tsv_kernel kernel,
                                            tsv_dtype dtype) {
  return op->device->kernels[kernel][dtype] ? TSV_OK : tsv_refuse_kernel(op, kernel, dtype);
}

static inline tsv_status run_kernel(operation *op, tsv_kernel kernel, tsv_dtype dtype,
                                    const void *plan) {
  const tsv_kernel_function function = op->device->kernels[kernel][dtype];
  return function ? function(&op->call, plan) : tsv_refuse_kernel(op, kernel, dtype);
}

static inline bool is_capturing(const operation *op) {
  return op->device->backend->is_capturing && op->device->backend->is_capturing(&op->call);
}

/* Returns and clears the device's fault, after waiting if asked to. */
typedef enum wait_for { WAIT_FOR_NOTHING, WAIT_FOR_STREAM, WAIT_FOR_DEVICE } wait_for;
tsv_status tsv_collect_fault(operation *op, wait_for wait);

#endif
