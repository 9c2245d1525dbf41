/* Asking about a device, and waiting for it. */
#include "core/operation.h"

const char *tsv_version(void) { return TSV_VERSION; }

static const device *device_or_null(DLDevice id) {
  const device *found;
  return tsv_find_device("device", id, &found) == TSV_OK ? found : NULL;
}

const char *tsv_device_name(DLDevice id) {
  const device *found = device_or_null(id);
  return found ? found->name : NULL;
}

const char *tsv_device_description(DLDevice id) {
  const device *found = device_or_null(id);
  return found ? found->backend->describe(found->id.device_id) : NULL;
}

bool tsv_has_kernel(DLDevice id, int kernel, tsv_dtype dtype) {
  const device *found = device_or_null(id);
  return found && tsv_kernel_name(kernel) && tsv_dtype_name(dtype) && found->kernels[kernel][dtype];
}

tsv_status tsv_poll(const tsv_context *context, DLDevice id) {
  operation op;
  TSV_TRY(tsv_begin(&op, "poll", context));
  TSV_TRY(tsv_use_device(&op, "device", id));
  return tsv_collect_fault(&op, WAIT_FOR_NOTHING);
}

tsv_status tsv_synchronize(const tsv_context *context, DLDevice id) {
  operation op;
  TSV_TRY(tsv_begin(&op, "synchronize", context));
  TSV_TRY(tsv_use_device(&op, "device", id));
  return tsv_collect_fault(&op, context ? WAIT_FOR_STREAM : WAIT_FOR_DEVICE);
}
