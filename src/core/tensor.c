/* Making tensors for a caller that has no framework. */
#include "core/operation.h"
#include "core/view.h"

#include <stdlib.h>
#include <string.h>

DLTensor tsv_host_tensor(void *data, tsv_dtype dtype, int ndim, const int64_t *shape) {
  return (DLTensor){.data = data,
                    .device = {kDLCPU, 0},
                    .ndim = ndim,
                    .dtype = tsv_dtype_to_dlpack(dtype),
                    .shape = (int64_t *)shape};
}

DLTensor tsv_scalar(const void *value, tsv_dtype dtype) {
  return tsv_host_tensor((void *)value, dtype, 0, NULL);
}

tsv_status tsv_tensor_alloc(DLDevice id, tsv_dtype dtype, int ndim, const int64_t *shape,
                            DLTensor *tensor) {
  operation op;
  TSV_TRY(tsv_begin(&op, "tensor_alloc", NULL));
  if (!tensor) return REFUSE(&op, TSV_ERROR_VALUE, "tensor is required, but is NULL");
  DLTensor made = tsv_host_tensor(NULL, dtype, ndim, shape);
  view checked;
  TSV_TRY(tsv_describe(op.call.operation, "the tensor", &made, &checked));
  TSV_TRY(tsv_use_device(&op, "the tensor", id));

  made.device = op.device->id;
  made.shape = calloc((size_t)ndim + 1, sizeof *made.shape);
  if (!made.shape) return REFUSE(&op, TSV_ERROR_MEMORY, "out of memory");
  memcpy(made.shape, checked.shape, (size_t)ndim * sizeof *made.shape);
  const size_t bytes = (size_t)(checked.count * checked.width);
  const tsv_status status = bytes ? op.device->backend->alloc(&op.call, bytes, &made.data) : TSV_OK;
  if (status == TSV_OK)
    *tensor = made;
  else
    free(made.shape);
  return status;
}

void tsv_tensor_free(DLTensor *tensor) {
  if (!tensor) return;
  operation op;
  if (tensor->data && tsv_begin(&op, "tensor_free", NULL) == TSV_OK &&
      tsv_use_device(&op, "the tensor", tensor->device) == TSV_OK)
    op.device->backend->free(&op.call, tensor->data);
  free(tensor->shape);
  *tensor = (DLTensor){0};
}
