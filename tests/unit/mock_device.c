/* A back end for the tests: two devices whose handles are not addresses, one kernel, and the defect
 * that MOCK_DEFECT names. */
#include <tensieve/backend.h>

#include <stdlib.h>
#include <string.h>

static bool has_defect(const char *name) {
  const char *defect = getenv("MOCK_DEFECT");
  return defect && strcmp(defect, name) == 0;
}

/* A handle points to a block's address, so that using it as the block goes wrong. */
static char *memory(void *handle, int64_t offset) { return *(char **)handle + offset; }

static tsv_status start(const tsv_call *call, int32_t *device_count) {
  *device_count = 2;
  return has_defect("start") ? call->fail(call, TSV_ERROR_RUNTIME, "the fan is stuck") : TSV_OK;
}

static const char *describe(int32_t device) { return device ? "second mock" : "first mock"; }

static tsv_status copy(const tsv_call *call, const void *untyped) {
  (void)call;
  const tsv_copy_plan *plan = untyped;
  const char *source = plan->source.immediate ? plan->source.immediate
                                              : memory(plan->source.handle, plan->source.offset);
  int64_t count = 1;
  for (int axis = 0; axis < plan->rank; axis++)
    count *= plan->shape[axis];
  for (int64_t number = 0; number < count; number++) {
    int64_t from = 0, to = 0, rest = number;
    for (int axis = 0; axis < plan->rank; rest /= plan->shape[axis++]) {
      from += rest % plan->shape[axis] * plan->source.strides[axis] * plan->width;
      to += rest % plan->shape[axis] * plan->out.strides[axis] * plan->width;
    }
    memcpy(memory(plan->out.handle, plan->out.offset + to), source + from, (size_t)plan->width);
  }
  return TSV_OK;
}

static tsv_kernel_function find_kernel(int32_t device, tsv_kernel kernel, tsv_dtype dtype) {
  (void)device;
  return kernel == TSV_KERNEL_COPY && dtype == TSV_INT32 ? copy : NULL;
}

static tsv_status allocate(const tsv_call *call, size_t bytes, void **handle) {
  char **block = malloc(sizeof *block + bytes);
  if (!block) return call->fail(call, TSV_ERROR_MEMORY, "out of memory");
  *block = (char *)(block + 1);
  *handle = block;
  return TSV_OK;
}

static void release(const tsv_call *call, void *handle) {
  (void)call;
  free(handle);
}

static tsv_status upload(const tsv_call *call, const void *host, void *handle, int64_t offset,
                         size_t bytes) {
  (void)call;
  memcpy(memory(handle, offset), host, bytes);
  return TSV_OK;
}

static tsv_status download(const tsv_call *call, void *handle, int64_t offset, void *host,
                           size_t bytes) {
  (void)call;
  memcpy(host, memory(handle, offset), bytes);
  return TSV_OK;
}

static tsv_status past_the_end(const tsv_call *call, bool whole_device) {
  (void)whole_device;
  return call->fail(call, TSV_ERROR_RUNTIME, "an entry past struct_size was called");
}

const tsv_backend *tsv_backend_table(void) {
  static tsv_backend table;
  table = (tsv_backend){
      .struct_size =
          has_defect("short") ? offsetof(tsv_backend, alloc) : offsetof(tsv_backend, scan_bytes),
      .abi_major = TSV_BACKEND_ABI_MAJOR + has_defect("abi"),
      .name = "mock",
      .device_type = has_defect("claim") ? kDLCPU : kDLExtDev,
      .start = start,
      .describe = describe,
      .find_kernel = find_kernel,
      .alloc = allocate,
      .free = release,
      .upload = has_defect("entry") ? NULL : upload,
      .download = download,
      .synchronize = past_the_end,
  };
  return &table;
}
