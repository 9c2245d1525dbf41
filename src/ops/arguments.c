#include "ops/arguments.h"

#include "ops/overlap.h"

#include <inttypes.h>

enum { OPAQUE_ALIGNMENT = 16 };

static tsv_status describe(const operation *op, const char *name, const DLTensor *tensor,
                           dtype_set types, view *result) {
  TSV_TRY(tsv_describe(op->call.operation, name, tensor, result));
  if (!is_one_of(result->dtype, types))
    return REFUSE(op, TSV_ERROR_TYPE, "%s is %s; it must be %s", name,
                  tsv_dtype_name(result->dtype), tsv_dtype_text(types).text);
  return TSV_OK;
}

static tsv_status check_data(const operation *op, const view *tensor) {
  if (tensor->count == 0 || tensor->handle) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "%s has elements, but its data is NULL", tensor->name);
}

static tsv_status check_alignment(const operation *op, const view *tensor, int alignment) {
  const uintptr_t start = first_byte(op, tensor);
  if (tensor->count == 0 || (start & (uintptr_t)(alignment - 1)) == 0) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "%s starts at %#" PRIxPTR "; it must be aligned to %d bytes",
                tensor->name, start, alignment);
}

tsv_status tsv_shape_input(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                           view *result) {
  TSV_TRY(describe(op, name, tensor, types, result));
  return tsv_use_device(op, name, tensor->device);
}

tsv_status tsv_input(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                     view *result) {
  TSV_TRY(tsv_shape_input(op, name, tensor, types, result));
  TSV_TRY(check_data(op, result));
  TSV_TRY(start_threads_for(op, result->count));
  const tsv_backend *backend = op->device->backend;
  if (backend->resolve && result->count > 0)
    TSV_TRY(backend->resolve(&op->call, &result->handle, &result->offset));
  const bool is_complex = is_one_of(result->dtype, COMPLEX_TYPES);
  return check_alignment(op, result, is_complex ? result->width / 2 : result->width);
}

tsv_status tsv_output(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                      view *result) {
  TSV_TRY(tsv_input(op, name, tensor, types, result));
  if (!tensor->strides || !tsv_overlaps_itself(result)) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE,
                "%s, of shape %s and strides %s, may overlap itself; an output must not", name,
                SHAPE_TEXT(result), tsv_shape_text(result->rank, result->strides).text);
}

static tsv_status leave_absent(const char *name, view *result) {
  tsv_absent_view(result);
  result->name = name;
  return TSV_OK;
}

tsv_status tsv_optional_input(operation *op, const char *name, const DLTensor *tensor,
                              dtype_set types, view *result) {
  return tensor ? tsv_input(op, name, tensor, types, result) : leave_absent(name, result);
}

tsv_status tsv_optional_output(operation *op, const char *name, const DLTensor *tensor,
                               dtype_set types, view *result) {
  return tensor ? tsv_output(op, name, tensor, types, result) : leave_absent(name, result);
}

tsv_status tsv_scalar_input(const operation *op, const char *name, const DLTensor *tensor,
                            dtype_set types, tsv_dtype to, scalar *result) {
  view given;
  TSV_TRY(describe(op, name, tensor, types, &given));
  if (!is_scalar(tensor))
    return REFUSE(op, TSV_ERROR_VALUE, "%s has shape %s%s; it must be a scalar, 0-D on the host",
                  name, SHAPE_TEXT(&given), is_host(tensor->device) ? "" : " on a device");
  TSV_TRY(check_data(op, &given));
  return tsv_convert_scalar(op->call.operation, name, (const char *)given.handle + given.offset,
                            given.dtype, to, result);
}

tsv_status tsv_check_axis(const operation *op, const view *tensor, int *axis) {
  if (*axis < -tensor->rank || *axis >= tensor->rank)
    return REFUSE(op, TSV_ERROR_VALUE, "axis is %d; for %s, of rank %d, it must be in [%d, %d)",
                  *axis, tensor->name, tensor->rank, -tensor->rank, tensor->rank);
  if (*axis < 0) *axis += tensor->rank;
  return TSV_OK;
}

tsv_status tsv_check_rank(const operation *op, const view *tensor, int rank) {
  if (!tensor->present || tensor->rank == rank) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "%s has shape %s; it must be %d-D", tensor->name,
                SHAPE_TEXT(tensor), rank);
}

tsv_status tsv_check_shape(const operation *op, const view *tensor, int rank,
                           const int64_t *shape) {
  bool same = tensor->rank == rank;
  for (int axis = 0; same && axis < rank; axis++)
    same = tensor->shape[axis] == shape[axis];
  if (same || !tensor->present) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "%s has shape %s; it must have shape %s", tensor->name,
                SHAPE_TEXT(tensor), tsv_shape_text(rank, shape).text);
}

tsv_status tsv_check_broadcast(const operation *op, const view *tensor, const view *space) {
  bool fits = tensor->rank <= space->rank;
  for (int axis = 0; fits && axis < space->rank; axis++) {
    const int64_t extent = extent_within(tensor, space->rank, axis);
    fits = extent == 1 || extent == space->shape[axis];
  }
  if (fits) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "%s has shape %s; it must broadcast to %s, that of %s",
                tensor->name, SHAPE_TEXT(tensor), SHAPE_TEXT(space), space->name);
}

tsv_status tsv_broadcast_together(const operation *op, const view *a, const view *b, view *space) {
  const int rank = a->rank > b->rank ? a->rank : b->rank;
  int64_t shape[TSV_MAX_PLAN_RANK];
  for (int axis = 0; axis < rank; axis++) {
    const int64_t of_a = extent_within(a, rank, axis), of_b = extent_within(b, rank, axis);
    if (of_a != of_b && of_a != 1 && of_b != 1)
      return REFUSE(op, TSV_ERROR_VALUE,
                    "%s has shape %s and %s has shape %s; they must broadcast together", a->name,
                    SHAPE_TEXT(a), b->name, SHAPE_TEXT(b));
    shape[axis] = of_a == 1 ? of_b : of_a;
  }
  tsv_immediate_view(space, a->dtype, NULL);
  space->name = "the result";
  return tsv_set_shape(op->call.operation, space, rank, shape);
}

tsv_status tsv_check_opaque(const operation *op, const view *tensor, size_t bytes) {
  TSV_TRY(tsv_check_shape(op, tensor, 1, &(int64_t){(int64_t)bytes}));
  if (tensor->count > 1 && tensor->strides[0] != 1)
    return REFUSE(op, TSV_ERROR_VALUE, "%s has stride %" PRId64 "; it must be dense", tensor->name,
                  tensor->strides[0]);
  return check_alignment(op, tensor, OPAQUE_ALIGNMENT);
}

tsv_status tsv_check_unset(const operation *op, const char *option, bool is_set) {
  return is_set ? REFUSE(op, TSV_ERROR_VALUE, "this operation has no option %s", option) : TSV_OK;
}
