#include "core/view.h"

#include <inttypes.h>
#include <string.h>

tsv_status tsv_set_unusual_shape(const char *operation, view *result, const int64_t *shape) {
  memmove(result->shape, shape, (size_t)result->rank * sizeof *shape);
  result->count = 0;
  result->high = 0;
  int64_t bytes = result->width; /* leaving out the extents of 0 */
  for (int axis = 0; axis < result->rank; axis++) {
    const int64_t extent = result->shape[axis];
    if (extent < 0)
      return TSV_FAIL(operation, TSV_ERROR_VALUE,
                      "%s has the extent %" PRId64 " on axis %d; it must be 0 or more",
                      result->name, extent, axis);
    if (extent && __builtin_mul_overflow(bytes, extent, &bytes))
      return TSV_FAIL(operation, TSV_ERROR_VALUE,
                      "%s, of shape %s, is too large: its size in bytes must fit in 63 bits",
                      result->name, SHAPE_TEXT(result));
    result->strides[axis] = 0;
  }
  return TSV_OK;
}

tsv_status tsv_set_shape(const char *operation, view *result, int rank, const int64_t *shape) {
  return set_usual_shape(result, rank, shape) ? TSV_OK
                                              : tsv_set_unusual_shape(operation, result, shape);
}

/* Returns false if the distance between two of the view's bytes overflows. */
static bool set_strides(view *result, const int64_t *strides) {
  int64_t span = 1, behind = 0;
  for (int axis = 0; axis < result->rank; axis++) {
    if (result->shape[axis] == 1) continue;
    int64_t reach;
    if (strides[axis] == INT64_MIN ||
        __builtin_mul_overflow(magnitude(strides[axis]), result->shape[axis] - 1, &reach) ||
        __builtin_add_overflow(span, reach, &span))
      return false;
    result->strides[axis] = strides[axis];
    if (strides[axis] < 0) behind += reach;
  }
  if (__builtin_mul_overflow(span, result->width, &span)) return false;
  result->low = (uintptr_t)(-behind * result->width);
  result->high = result->low + (uintptr_t)span;
  return !__builtin_add_overflow(span, result->offset, &span);
}

tsv_status tsv_refuse_descriptor(const char *operation, const char *name, const DLTensor *tensor) {
  if (!tensor) return TSV_FAIL(operation, TSV_ERROR_VALUE, "%s is required, but is NULL", name);
  if (tensor->ndim < 0 || tensor->ndim > TSV_MAX_RANK)
    return TSV_FAIL(operation, TSV_ERROR_VALUE, "%s has rank %d; it must be from 0 to %d", name,
                    tensor->ndim, TSV_MAX_RANK);
  if (tensor->ndim > 0 && !tensor->shape)
    return TSV_FAIL(operation, TSV_ERROR_VALUE, "%s has rank %d, but its shape is NULL", name,
                    tensor->ndim);
  if (dtype_of(tensor->dtype) == TSV_NO_DTYPE)
    return TSV_FAIL(operation, TSV_ERROR_TYPE,
                    "%s has DLPack type code %d, with %d bits and %d lanes; it must be %s", name,
                    tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes,
                    tsv_dtype_text(MOVED_TYPES).text);
  return TSV_FAIL(operation, TSV_ERROR_VALUE,
                  "the strides and offset of %s reach further than 63 bits of bytes", name);
}

tsv_status tsv_describe_strides(const char *operation, const DLTensor *tensor, view *result) {
  if (set_strides(result, tensor->strides)) return TSV_OK;
  return tsv_refuse_descriptor(operation, result->name, tensor);
}

void tsv_drop_repeats(view *tensor) {
  for (int axis = 0; tensor->count > 0 && axis < tensor->rank; axis++) {
    if (tensor->strides[axis] != 0 || tensor->shape[axis] == 1) continue;
    tensor->count /= tensor->shape[axis];
    tensor->shape[axis] = 1;
  }
}

/* Lists the axes longer than 1, smallest stride first, and returns how many there are. */
static int axes_by_stride(const view *tensor, int axes[]) {
  int count = 0;
  for (int axis = tensor->rank - 1; axis >= 0; axis--) {
    if (tensor->shape[axis] <= 1) continue;
    const int64_t size = magnitude(tensor->strides[axis]);
    int place = count++;
    for (; place > 0 && magnitude(tensor->strides[axes[place - 1]]) > size; place--)
      axes[place] = axes[place - 1];
    axes[place] = axis;
  }
  return count;
}

bool tsv_pack_strides(view *tensor) {
  int axes[TSV_MAX_PLAN_RANK];
  const int count = axes_by_stride(tensor, axes);
  bool packed = true;
  int64_t next = 1;
  for (int k = 0; k < count; k++) {
    int64_t *stride = &tensor->strides[axes[k]];
    if (*stride == 0) continue;
    packed &= *stride == next;
    *stride = next;
    next *= tensor->shape[axes[k]];
  }
  return packed;
}

static bool is_row_major(const view *tensor) {
  int64_t count = 1;
  for (int axis = tensor->rank - 1; axis >= 0; count *= tensor->shape[axis--])
    if (tensor->strides[axis] != count && tensor->shape[axis] != 1) return false;
  return true;
}

bool tsv_overlaps_itself(const view *tensor) {
  if (tensor->count <= 1 || is_row_major(tensor)) return false;
  int axes[TSV_MAX_PLAN_RANK];
  const int count = axes_by_stride(tensor, axes);
  int64_t span = 0;
  for (int k = 0; k < count; k++) {
    const int64_t stride = magnitude(tensor->strides[axes[k]]);
    if (stride <= span) return true;
    span += stride * (tensor->shape[axes[k]] - 1);
  }
  return false;
}
