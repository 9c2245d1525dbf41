/* A tensor after checking: what the operations work with. */
#ifndef TSV_CORE_VIEW_H
#define TSV_CORE_VIEW_H

#include "core/dtype.h"
#include "core/error.h"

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
  int64_t low, high; /* its bytes lie in [low, high) from the first element */
  int64_t shape[TSV_MAX_PLAN_RANK];
  int64_t strides[TSV_MAX_PLAN_RANK];
} view;

/* Checks all of a descriptor but its device and its memory. */
tsv_status tsv_describe(const char *operation, const char *name, const DLTensor *tensor,
                        view *result);

/* Gives a view with a type this shape and row-major strides, or refuses a size that overflows. */
tsv_status tsv_set_shape(const char *operation, view *result, int rank, const int64_t *shape);

/* A 0-D view of one element on the host. */
void tsv_immediate_view(view *result, tsv_dtype dtype, const void *value);
void tsv_zero_view(view *result, tsv_dtype dtype);

/* An optional argument that was not given: 0-D, but with no element. */
void tsv_absent_view(view *result);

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
  const int own = axis - (rank - tensor->rank);
  return own < 0 ? 0 : tensor->strides[own];
}

static inline int64_t magnitude(int64_t stride) { return stride < 0 ? -stride : stride; }

static inline tsv_operand operand_of(const view *tensor, const int64_t *strides) {
  if (!tensor->present) return (tsv_operand){0};
  return (tsv_operand){tensor->handle, tensor->offset, strides, tensor->immediate};
}

#define SHAPE_TEXT(tensor) (tsv_shape_text((tensor)->rank, (tensor)->shape).text)

#endif
