#include "ops/overlap.h"

#include "ops/steps.h"

typedef struct byte_range {
  uintptr_t space; /* ranges in different spaces are apart */
  uintptr_t first, begin, end;
} byte_range;

static byte_range range_of(const operation *op, const view *tensor) {
  const bool is_address = op->device->backend->flags & TSV_BACKEND_HANDLES_ARE_ADDRESSES;
  const uintptr_t handle = (uintptr_t)tensor->handle;
  const uintptr_t first = (is_address ? handle : 0) + (uintptr_t)tensor->offset;
  byte_range range = {is_address ? 0 : handle, first, first, first + (uintptr_t)tensor->width};
  for (int axis = 0; axis < tensor->rank; axis++) {
    const int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis] * tensor->width;
    *(reach < 0 ? &range.begin : &range.end) += (uintptr_t)reach;
  }
  return range;
}

static bool may_overlap(const operation *op, const view *a, const view *b) {
  if (a->count == 0 || b->count == 0 || a->immediate) return false;
  const byte_range of_a = range_of(op, a), of_b = range_of(op, b);
  return of_a.space == of_b.space && of_a.begin < of_b.end && of_b.begin < of_a.end;
}

bool tsv_same_view(const operation *op, const view *a, const view *b) {
  if (a->dtype != b->dtype || a->count != b->count || a->immediate) return false;
  const int rank = a->rank > b->rank ? a->rank : b->rank;
  for (int axis = 0; axis < rank; axis++)
    if (extent_within(a, rank, axis) != extent_within(b, rank, axis) ||
        stride_within(a, rank, axis) != stride_within(b, rank, axis))
      return false;
  const byte_range of_a = range_of(op, a), of_b = range_of(op, b);
  return of_a.space == of_b.space && of_a.first == of_b.first;
}

tsv_status tsv_check_apart(const operation *op, const view *a, const view *b) {
  if (!may_overlap(op, a, b)) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "the outputs %s and %s overlap; they must lie apart", a->name,
                b->name);
}

tsv_status tsv_separate(operation *op, view *input, const view *out) {
  return may_overlap(op, input, out) ? tsv_snapshot(op, input) : TSV_OK;
}

tsv_status tsv_separate_unless_same(operation *op, view *input, const view *out) {
  const bool harmful = may_overlap(op, input, out) && !tsv_same_view(op, input, out);
  return harmful ? tsv_snapshot(op, input) : TSV_OK;
}
