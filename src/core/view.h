/* A tensor after checking: what the operations work with. */
#ifndef TSV_CORE_VIEW_H
#define TSV_CORE_VIEW_H

#include "core/dtype.h"
#include "core/error.h"

#include <stddef.h>

/* For the steps that every call takes several times, where they are most of a small call's cost. */
#define INLINED static inline __attribute__((always_inline))

/* Strides are in elements, and 0 on an axis of extent 1 and throughout an empty tensor. A view
 * broadcasts to a longer shape as it is: its axes align with the last ones. */
typedef struct view {
  const char *name; /* the argument's, for messages */
  bool present;
  tsv_dtype dtype;
  int width;
  int rank;
  int64_t count;
  void *handle;
  int64_t offset;
  const void *immediate;
  /* Its bytes lie in [low, high): from the first element, until it is read as an argument and these
   * become what first_byte gives. Equal to 0 for a view that can overlap nothing. */
  uintptr_t low, high;
  int64_t shape[TSV_MAX_PLAN_RANK];
  int64_t strides[TSV_MAX_PLAN_RANK];
} view;

/* The parts of tsv_describe that are not inlined. The first is for a shape that is refused or
 * empty. */
tsv_status tsv_set_unusual_shape(const char *operation, view *result, const int64_t *shape)
    __attribute__((cold));
tsv_status tsv_refuse_descriptor(const char *operation, const char *name, const DLTensor *tensor)
    __attribute__((cold));
tsv_status tsv_describe_strides(const char *operation, const DLTensor *tensor, view *result);

/* Tells compilers and analysers that a status is never TSV_OK. */
static inline tsv_status failure(tsv_status status) {
  if (status == TSV_OK) __builtin_unreachable();
  return status;
}

/* Returns false, with the view half made, for a shape that is refused or empty. */
static inline bool set_usual_shape(view *result, int rank, const int64_t *shape) {
  int64_t count = 1;
  result->rank = rank;
  result->low = 0;
  for (ptrdiff_t axis = rank - 1; axis >= 0; axis--) {
    const int64_t extent = result->shape[axis] = shape[axis];
    result->strides[axis] = extent == 1 ? 0 : count;
    if (extent <= 0 || __builtin_mul_overflow(count, extent, &count)) return false;
  }
  result->count = count;
  int64_t bytes;
  if (__builtin_mul_overflow(count, result->width, &bytes)) return false;
  result->high = (uintptr_t)bytes;
  return true;
}

/* Checks all of a descriptor but its device and its memory. */
INLINED tsv_status tsv_describe(const char *caller, const char *name, const DLTensor *tensor,
                                view *result) {
  if (!tensor || (unsigned)tensor->ndim > TSV_MAX_RANK || (!tensor->shape && tensor->ndim) ||
      tensor->byte_offset > INT64_MAX)
    return failure(tsv_refuse_descriptor(caller, name, tensor));
  const tsv_dtype dtype = dtype_of(tensor->dtype);
  if (dtype == TSV_NO_DTYPE) return failure(tsv_refuse_descriptor(caller, name, tensor));

  result->name = name;
  result->present = true;
  result->width = tensor->dtype.bits / 8;
  result->dtype = dtype;
  result->handle = tensor->data;
  result->offset = (int64_t)tensor->byte_offset;
  result->immediate = NULL;
  if (!set_usual_shape(result, tensor->ndim, tensor->shape))
    return tsv_set_unusual_shape(caller, result, tensor->shape);
  if (tensor->strides) return tsv_describe_strides(caller, tensor, result);
  const bool fits = (uint64_t)result->offset + result->high <= INT64_MAX;
  return fits ? TSV_OK : tsv_refuse_descriptor(caller, name, tensor);
}

/* Gives a view with a type this shape and row-major strides, or refuses a size that overflows. */
tsv_status tsv_set_shape(const char *operation, view *result, int rank, const int64_t *shape);

/* A 0-D view of one element on the host. */
static inline void tsv_immediate_view(view *result, tsv_dtype dtype, const void *value) {
  result->name = "a scalar";
  result->present = true;
  result->dtype = dtype;
  result->width = dtype == TSV_NO_DTYPE ? 0 : width_of(dtype);
  result->rank = 0;
  result->count = 1;
  result->handle = NULL;
  result->offset = 0;
  result->immediate = value;
  result->low = result->high = 0;
}

static inline void tsv_zero_view(view *result, tsv_dtype dtype) {
  static const _Alignas(MAX_WIDTH) unsigned char zero[MAX_WIDTH];
  tsv_immediate_view(result, dtype, zero);
}

/* An optional argument that was not given: 0-D, but with no element. */
static inline void tsv_absent_view(view *result) {
  tsv_immediate_view(result, TSV_NO_DTYPE, NULL);
  result->present = false;
  result->count = 0;
}

static inline void append_unit_axis(view *tensor) {
  tensor->shape[tensor->rank] = 1;
  tensor->strides[tensor->rank++] = 0;
}

/* Cuts each axis of stride 0 to one element. */
void tsv_drop_repeats(view *tensor);

/* Makes the strides positive and free of gaps, in the same order of size; 0 stays 0. Returns
 * whether they already were. */
bool tsv_pack_strides(view *tensor);

/* Whether two elements may share memory. */
bool tsv_overlaps_itself(const view *tensor);

/* The extent and the stride on `axis` of a shape of `rank` that the view broadcasts to. */
static inline int64_t extent_within(const view *tensor, int rank, int axis) {
  const int own = axis - (rank - tensor->rank);
  return own < 0 ? 1 : tensor->shape[own];
}

static inline int64_t stride_within(const view *tensor, int rank, int axis) {
  const int own = axis - rank + tensor->rank;
  return own < 0 ? 0 : tensor->strides[(unsigned)own];
}

static inline int64_t magnitude(int64_t stride) { return stride < 0 ? -stride : stride; }

static inline tsv_operand operand_of(const view *tensor, const int64_t *strides) {
  if (!tensor->present) return (tsv_operand){0};
  return (tsv_operand){tensor->handle, tensor->offset, strides, tensor->immediate};
}

#define SHAPE_TEXT(tensor) (tsv_shape_text((tensor)->rank, (tensor)->shape).text)

#endif
