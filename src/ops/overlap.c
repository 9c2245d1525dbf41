#include "ops/overlap.h"

bool tsv_step_alike(const view *a, const view *b) {
  const int rank = a->rank > b->rank ? a->rank : b->rank;
  for (int axis = 0; axis < rank; axis++)
    if (extent_within(a, rank, axis) != extent_within(b, rank, axis) ||
        stride_within(a, rank, axis) != stride_within(b, rank, axis))
      return false;
  return a->dtype == b->dtype;
}
