#include "ops/overlap.h"

bool tsv_same_view(const operation *op, const view *a, const view *b) {
  if (!may_overlap(op, a, b) || first_byte(op, a) != first_byte(op, b) || a->dtype != b->dtype)
    return false;
  const int rank = a->rank > b->rank ? a->rank : b->rank;
  for (int axis = 0; axis < rank; axis++)
    if (extent_within(a, rank, axis) != extent_within(b, rank, axis) ||
        stride_within(a, rank, axis) != stride_within(b, rank, axis))
      return false;
  return true;
}

tsv_status tsv_check_apart(const operation *op, const view *a, const view *b) {
  if (!may_overlap(op, a, b)) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "the outputs %s and %s overlap; they must lie apart", a->name,
                b->name);
}
