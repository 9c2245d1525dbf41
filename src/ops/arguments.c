#include "ops/arguments.h"

#include "ops/overlap.h"

#include <inttypes.h>

enum { OPAQUE_ALIGNMENT = 16 };

/* Refusals that build long texts stand apart, so that a check which passes needs no stack. */
#define REFUSAL __attribute__((cold, noinline)) static tsv_status

REFUSAL refuse_type(const operation *op, const view *tensor, dtype_set types) {
  return REFUSE(op, TSV_ERROR_TYPE, "%s is %s; it must be %s", tensor->name,
                tsv_dtype_name(tensor->dtype), tsv_dtype_text(types).text);
}

INLINED tsv_status describe(const operation *op, const char *name, const DLTensor *tensor,
                            dtype_set types, view *result) {
  TSV_TRY(tsv_describe(op->call.operation, name, tensor, result));
  return is_one_of(result->dtype, types) ? TSV_OK : refuse_type(op, result, types);
}

static inline tsv_status check_data(const operation *op, const view *tensor) {
  if (tensor->handle || tensor->count == 0) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "%s has elements, but its data is NULL", tensor->name);
}

static inline tsv_status check_alignment(const operation *op, const view *tensor, int alignment) {
  const uintptr_t start = first_byte(op, tensor);
  if ((start & (uintptr_t)(alignment - 1)) == 0 || tensor->count == 0) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "%s starts at %#" PRIxPTR "; it must be aligned to %d bytes",
                tensor->name, start, alignment);
}

INLINED tsv_status shape_input(operation *op, const char *name, const DLTensor *tensor,
                               dtype_set types, view *result) {
  TSV_TRY(describe(op, name, tensor, types, result));
  if (op->device && memcmp(&tensor->device, &op->given_id, sizeof op->given_id) == 0) return TSV_OK;
  return tsv_use_device(op, result->name, tensor->device);
}

INLINED tsv_status input(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                         view *result) {
  TSV_TRY(shape_input(op, name, tensor, types, result));
  if (result->count == 0) return TSV_OK;
  TSV_TRY(check_data(op, result));
  TSV_TRY(start_threads_for(op, result->count));
  const tsv_backend *backend = op->device->backend;
  if (backend->resolve) TSV_TRY(backend->resolve(&op->call, &result->handle, &result->offset));
  result->low += first_byte(op, result);
  result->high += first_byte(op, result);
  return check_alignment(op, result, result->width >> is_one_of(result->dtype, COMPLEX_TYPES));
}

tsv_status tsv_shape_input(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                           view *result) {
  return shape_input(op, name, tensor, types, result);
}

tsv_status tsv_input(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                     view *result) {
  return input(op, name, tensor, types, result);
}

REFUSAL refuse_overlap(const operation *op, const view *out) {
  return REFUSE(op, TSV_ERROR_VALUE,
                "%s, of shape %s and strides %s, may overlap itself; an output must not", out->name,
                SHAPE_TEXT(out), tsv_shape_text(out->rank, out->strides).text);
}

tsv_status tsv_output(operation *op, const char *name, const DLTensor *tensor, dtype_set types,
                      view *result) {
  TSV_TRY(input(op, name, tensor, types, result));
  return tensor->strides && tsv_overlaps_itself(result) ? refuse_overlap(op, result) : TSV_OK;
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

tsv_status tsv_refuse_rank(const operation *op, const view *tensor, int rank) {
  return REFUSE(op, TSV_ERROR_VALUE, "%s has shape %s; it must be %d-D", tensor->name,
                SHAPE_TEXT(tensor), rank);
}

REFUSAL refuse_shape(const operation *op, const view *tensor, int rank, const int64_t *shape) {
  return REFUSE(op, TSV_ERROR_VALUE, "%s has shape %s; it must have shape %s", tensor->name,
                SHAPE_TEXT(tensor), tsv_shape_text(rank, shape).text);
}

tsv_status tsv_check_shape(const operation *op, const view *tensor, int rank,
                           const int64_t *shape) {
  if (!tensor->present) return TSV_OK;
  if (tensor->rank != rank) return refuse_shape(op, tensor, rank, shape);
  for (int axis = 0; axis < rank; axis++)
    if (tensor->shape[axis] != shape[axis]) return refuse_shape(op, tensor, rank, shape);
  return TSV_OK;
}

static bool broadcasts_to(const view *tensor, const view *space) {
  if (tensor->rank > space->rank) return false;
  const int64_t *aligned = space->shape + (space->rank - tensor->rank);
  for (int axis = 0; axis < tensor->rank; axis++)
    if (tensor->shape[axis] != aligned[axis] && tensor->shape[axis] != 1) return false;
  return true;
}

REFUSAL refuse_broadcast(const operation *op, const view *tensor, const view *space) {
  return REFUSE(op, TSV_ERROR_VALUE, "%s has shape %s; it must broadcast to %s, that of %s",
                tensor->name, SHAPE_TEXT(tensor), SHAPE_TEXT(space), space->name);
}

tsv_status tsv_check_broadcast(const operation *op, const view *tensor, const view *space) {
  return broadcasts_to(tensor, space) ? TSV_OK : refuse_broadcast(op, tensor, space);
}

__attribute__((noinline)) static tsv_status stretch_both(const operation *op, const view *a,
                                                         const view *b, view *space) {
  const int rank = a->rank > b->rank ? a->rank : b->rank;
  for (int axis = 0; axis < rank; axis++) {
    const int64_t of_a = extent_within(a, rank, axis), of_b = extent_within(b, rank, axis);
    if (of_a != of_b && of_a != 1 && of_b != 1)
      return REFUSE(op, TSV_ERROR_VALUE,
                    "%s has shape %s and %s has shape %s; they must broadcast together", a->name,
                    SHAPE_TEXT(a), b->name, SHAPE_TEXT(b));
    space->shape[axis] = of_a == 1 ? of_b : of_a;
  }
  return tsv_set_shape(op->call.operation, space, rank, space->shape);
}

tsv_status tsv_broadcast_together(const operation *op, const view *a, const view *b, view *space) {
  tsv_immediate_view(space, a->dtype, NULL);
  space->name = "the result";
  return broadcasts_to(b, a) ? tsv_set_shape(op->call.operation, space, a->rank, a->shape)
                             : stretch_both(op, a, b, space);
}

tsv_status tsv_check_opaque(const operation *op, const view *tensor, size_t bytes) {
  TSV_TRY(tsv_check_shape(op, tensor, 1, &(int64_t){(int64_t)bytes}));
  if (tensor->count > 1 && tensor->strides[0] != 1)
    return REFUSE(op, TSV_ERROR_VALUE, "%s has stride %" PRId64 "; it must be dense", tensor->name,
                  tensor->strides[0]);
  return check_alignment(op, tensor, OPAQUE_ALIGNMENT);
}
