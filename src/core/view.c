#include "core/view.h"

#include <inttypes.h>

/* For a shape that is refused or empty. */
__attribute__((cold)) static tsv_status set_unusual_shape(const char *operation, view *result) {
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
  int64_t count = 1;
  for (int axis = rank - 1; axis >= 0; axis--) {
    const int64_t extent = result->shape[axis] = shape[axis];
    result->strides[axis] = extent == 1 ? 0 : count;
    if (extent <= 0 || __builtin_mul_overflow(count, extent, &count)) count = 0;
  }
  result->rank = rank;
  result->count = count;
  result->low = 0;
  if (__builtin_mul_overflow(count, result->width, &result->high) || count == 0)
    return set_unusual_shape(operation, result);
  return TSV_OK;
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
  result->low = -behind * result->width;
  result->high = result->low + span;
  return !__builtin_add_overflow(span, result->offset, &span);
}

tsv_status tsv_describe(const char *operation, const char *name, const DLTensor *tensor,
                        view *result) {
  if (!tensor) return TSV_FAIL(operation, TSV_ERROR_VALUE, "%s is required, but is NULL", name);
  if (tensor->ndim < 0 || tensor->ndim > TSV_MAX_RANK)
    return TSV_FAIL(operation, TSV_ERROR_VALUE, "%s has rank %d; it must be from 0 to %d", name,
                    tensor->ndim, TSV_MAX_RANK);
  if (tensor->ndim > 0 && !tensor->shape)
    return TSV_FAIL(operation, TSV_ERROR_VALUE, "%s has rank %d, but its shape is NULL", name,
                    tensor->ndim);
  const tsv_dtype dtype = tsv_dtype_from_dlpack(tensor->dtype);
  if (dtype == TSV_NO_DTYPE)
    return TSV_FAIL(operation, TSV_ERROR_TYPE,
                    "%s has DLPack type code %d, with %d bits and %d lanes; it must be %s", name,
                    tensor->dtype.code, tensor->dtype.bits, tensor->dtype.lanes,
                    tsv_dtype_text(MOVED_TYPES).text);

  result->name = name;
  result->present = true;
  result->dtype = dtype;
  result->width = tensor->dtype.bits / 8;
  result->handle = tensor->data;
  result->offset = (int64_t)tensor->byte_offset;
  result->immediate = NULL;
  TSV_TRY(tsv_set_shape(operation, result, tensor->ndim, tensor->shape));
  if (tensor->byte_offset > (uint64_t)(INT64_MAX - (tensor->strides ? 0 : result->high)) ||
      (result->count > 0 && tensor->strides && !set_strides(result, tensor->strides)))
    return TSV_FAIL(operation, TSV_ERROR_VALUE,
                    "the strides and offset of %s reach further than 63 bits of bytes", name);
  return TSV_OK;
}

void tsv_immediate_view(view *result, tsv_dtype dtype, const void *value) {
  result->name = "a scalar";
  result->present = true;
  result->dtype = dtype;
  result->width = (int)tsv_dtype_size(dtype);
  result->rank = 0;
  result->count = 1;
  result->handle = NULL;
  result->offset = 0;
  result->immediate = value;
}

void tsv_zero_view(view *result, tsv_dtype dtype) {
  static const _Alignas(MAX_WIDTH) unsigned char zero[MAX_WIDTH];
  tsv_immediate_view(result, dtype, zero);
}

void tsv_absent_view(view *result) {
  tsv_immediate_view(result, TSV_NO_DTYPE, NULL);
  result->present = false;
  result->count = 0;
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

bool tsv_overlaps_itself(const view *tensor) {
  int axes[TSV_MAX_PLAN_RANK];
  const int count = tensor->count > 1 ? axes_by_stride(tensor, axes) : 0;
  int64_t span = 0;
  for (int k = 0; k < count; k++) {
    const int64_t stride = magnitude(tensor->strides[axes[k]]);
    if (stride <= span) return true;
    span += stride * (tensor->shape[axes[k]] - 1);
  }
  return false;
}
