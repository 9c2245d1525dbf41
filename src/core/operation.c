#include "core/operation.h"

#include "core/thread_count.h"
#include "core/thread_pool.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_STRUCT_BYTES = 4096 };

tsv_status tsv_copy_struct(const char *operation_name, const char *name, const void *theirs,
                           void *ours, size_t size) {
  const size_t their_size = *(const size_t *)theirs;
  if (their_size < sizeof(size_t) || their_size % sizeof(size_t) || their_size > MAX_STRUCT_BYTES)
    return TSV_FAIL(operation_name, TSV_ERROR_VALUE,
                    "%s has struct_size %zu; it must be the size of the struct, %zu", name,
                    their_size, size);
  for (size_t byte = size; byte < their_size; byte++)
    if (((const char *)theirs)[byte])
      return TSV_FAIL(operation_name, TSV_ERROR_VALUE,
                      "%s sets a field that version %s does not have", name, TSV_VERSION);
  memcpy(ours, theirs, their_size < size ? their_size : size);
  return TSV_OK;
}

static tsv_status allocate_block(operation *op, size_t bytes, void **handle) {
  const tsv_context *context = &op->context;
  const tsv_backend *backend = op->device->backend;
  if (!context->scratch_alloc)
    return (backend->scratch_alloc ? backend->scratch_alloc : backend->alloc)(&op->call, bytes,
                                                                              handle);
  *handle = context->scratch_alloc(context->scratch_user, op->device->id, bytes, context->stream);
  if (*handle) return TSV_OK;
  return REFUSE(op, TSV_ERROR_MEMORY, "cannot allocate %zu bytes of scratch on %s", bytes,
                op->device->name);
}

static void free_block(operation *op, void *handle, size_t bytes) {
  const tsv_context *context = &op->context;
  const tsv_backend *backend = op->device->backend;
  if (context->scratch_free)
    context->scratch_free(context->scratch_user, op->device->id, handle, bytes, context->stream);
  else
    (backend->scratch_free ? backend->scratch_free : backend->free)(&op->call, handle);
}

static tsv_status take_scratch(const tsv_call *call, size_t bytes, void **handle) {
  operation *op = (operation *)call;
  if (bytes == 0) bytes = 1;
  if (is_host(op->device->id) && !op->context.scratch_alloc &&
      bytes <= STACK_SCRATCH_BYTES - op->stack_used) {
    *handle = op->stack + op->stack_used;
    op->stack_used += (bytes + SCRATCH_ALIGNMENT - 1) / SCRATCH_ALIGNMENT * SCRATCH_ALIGNMENT;
    return TSV_OK;
  }
  if (op->block_count == MAX_SCRATCH_BLOCKS)
    return REFUSE(op, TSV_ERROR_RUNTIME, "%s asked for too many blocks of scratch",
                  op->device->name);
  TSV_TRY(allocate_block(op, bytes, handle));
  op->blocks[op->block_count].handle = *handle;
  op->blocks[op->block_count++].bytes = bytes;
  if (has_addresses(op) && (uintptr_t)*handle % SCRATCH_ALIGNMENT)
    return REFUSE(op, TSV_ERROR_VALUE, "scratch_alloc returned %p; it must be %d-byte aligned",
                  *handle, SCRATCH_ALIGNMENT);
  return TSV_OK;
}

static void run_parallel(const tsv_call *call, int64_t count, tsv_task task, void *arg) {
  const tsv_context *context = &((const operation *)call)->context;
  if (context->parallel_for)
    context->parallel_for(context->parallel_user, count, task, arg);
  else
    tsv_pool_run(call->threads, count, task, arg);
}

tsv_status tsv_start_threads(const operation *op) {
  const bool uses_pool = is_host(op->device->id) && !op->context.parallel_for;
  return uses_pool ? tsv_pool_start(op->call.operation, op->call.threads) : TSV_OK;
}

static tsv_status check_context(const operation *op) {
  const tsv_context *context = &op->context;
  if (context->flags)
    return REFUSE(op, TSV_ERROR_VALUE, "the context has unknown flags, %#" PRIx64, context->flags);
  if (!context->scratch_alloc != !context->scratch_free)
    return REFUSE(op, TSV_ERROR_VALUE,
                  "the context must set both scratch_alloc and scratch_free, or neither");
  if (context->threads < 0 || context->threads > MAX_THREADS)
    return REFUSE(op, TSV_ERROR_VALUE, "the context has %" PRId64 " threads; it may have 0 to %d",
                  context->threads, MAX_THREADS);
  return TSV_OK;
}

tsv_status tsv_begin(operation *op, const char *name, const tsv_context *context) {
  TSV_TRY(read_struct(name, "the context", context, &op->context, sizeof op->context));
  op->call = (tsv_call){.struct_size = sizeof op->call,
                        .operation = name,
                        .stream = op->context.stream,
                        .threads = (int32_t)op->context.threads,
                        .fail = tsv_call_fail,
                        .report = tsv_report_fault,
                        .scratch = take_scratch,
                        .parallel_for = run_parallel};
  op->device = NULL;
  op->block_count = 0;
  op->stack_used = 0;
  if (context) TSV_TRY(check_context(op));
  return op->call.threads ? TSV_OK : tsv_default_threads(name, &op->call.threads);
}

__attribute__((cold, noinline)) static tsv_status
refuse_device(const operation *op, const char *tensor_name, DLDevice id) {
  const device *found;
  const bool known = tsv_find_device(op->call.operation, id, &found) == TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "%s is on %s, but %s is on %s; only copy crosses devices",
                tensor_name, known ? found->name : "an unknown device", op->first_tensor,
                op->device->name);
}

tsv_status tsv_use_device(operation *op, const char *tensor_name, DLDevice id) {
  if (op->device)
    return same_device(op->device->id, id) ? TSV_OK : refuse_device(op, tensor_name, id);
  op->given_id = id;
  op->first_tensor = tensor_name;
  TSV_TRY(tsv_find_device(op->call.operation, id, &op->device));
  const bool addresses = op->device->backend->flags & TSV_BACKEND_HANDLES_ARE_ADDRESSES;
  op->address_bits = addresses ? UINTPTR_MAX : 0;
  op->call.device = op->device->id.device_id;
  return TSV_OK;
}

tsv_status tsv_refuse_kernel(const operation *op, tsv_kernel kernel, tsv_dtype dtype) {
  return REFUSE(op, TSV_ERROR_UNSUPPORTED, "%s has no %s kernel for %s", op->device->name,
                tsv_kernel_name((int)kernel), tsv_dtype_name(dtype));
}

tsv_status tsv_collect_fault(operation *op, wait_for wait) {
  const tsv_backend *backend = op->device->backend;
  if (wait != WAIT_FOR_NOTHING && backend->synchronize)
    TSV_TRY(backend->synchronize(&op->call, wait == WAIT_FOR_DEVICE));
  tsv_fault fault;
  /* Peeking first spares the usual poll the question about capture. */
  const bool found = backend->take_fault && backend->take_fault(op->call.device, NULL) &&
                     !is_capturing(op) && backend->take_fault(op->call.device, &fault);
  return found ? tsv_report_fault(&fault) : TSV_OK;
}

static bool each_call_waits(void) {
  enum { UNKNOWN, NO, YES };
  static atomic_int waits;
  if (waits == UNKNOWN) {
    const char *setting = getenv("TENSIEVE_SYNC");
    waits = setting && *setting && strcmp(setting, "0") != 0 ? YES : NO;
  }
  return waits == YES;
}

tsv_status tsv_end(operation *op, tsv_status status) {
  while (op->block_count > 0) {
    op->block_count--;
    free_block(op, op->blocks[op->block_count].handle, op->blocks[op->block_count].bytes);
  }
  if (status == TSV_OK && op->device && op->device->backend->synchronize && each_call_waits() &&
      !is_capturing(op))
    return tsv_collect_fault(op, WAIT_FOR_STREAM);
  return status;
}
