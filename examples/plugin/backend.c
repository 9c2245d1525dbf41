/* An example of a plug-in: the table that joins a toy accelerator to Tensieve. */
#include "kernels.h"
#include "toy_sdk.h"

static tsv_status start(const tsv_call *call, int32_t *device_count) {
  *device_count = toy_device_count();
  return *device_count > 0 ? TSV_OK : call->fail(call, TSV_ERROR_UNSUPPORTED, "no card was found");
}

static const char *describe(int32_t device) {
  (void)device;
  return "a toy accelerator, simulated on the host";
}

static tsv_kernel_function find_kernel(int32_t device, tsv_kernel kernel, tsv_dtype dtype) {
  (void)device;
  switch (kernel) {
  case TSV_KERNEL_COPY: return example_copy;
  case TSV_KERNEL_SELECT: return example_select;
  case TSV_KERNEL_GATHER: return example_gather;
  case TSV_KERNEL_LOG_SOFTMAX: return dtype == TSV_FLOAT32 ? example_log_softmax : NULL;
  default: return NULL;
  }
}

static tsv_status allocate(const tsv_call *call, size_t bytes, void **handle) {
  *handle = toy_alloc(bytes);
  return *handle ? TSV_OK : call->fail(call, TSV_ERROR_MEMORY, "cannot allocate %zu bytes", bytes);
}

static void release(const tsv_call *call, void *handle) {
  (void)call;
  toy_free(handle);
}

static tsv_status upload(const tsv_call *call, const void *host, void *handle, int64_t offset,
                         size_t bytes) {
  (void)call;
  toy_write(handle, offset, host, bytes);
  return TSV_OK;
}

static tsv_status download(const tsv_call *call, void *handle, int64_t offset, void *host,
                           size_t bytes) {
  (void)call;
  toy_read(handle, offset, host, bytes);
  return TSV_OK;
}

const tsv_backend *tsv_backend_table(void) {
  static const tsv_backend table = {
      .struct_size = sizeof table,
      .abi_major = TSV_BACKEND_ABI_MAJOR,
      .name = "example",
      .device_type = kDLExtDev,
      .start = start,
      .describe = describe,
      .find_kernel = find_kernel,
      .alloc = allocate,
      .free = release,
      .upload = upload,
      .download = download,
  };
  return &table;
}
