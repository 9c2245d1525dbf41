#include "core/layout.h"

typedef struct axis_entry {
  int64_t extent;
  int64_t strides[MAX_OPERANDS];
} axis_entry;

/* The first operand that moves along both axes decides. */
static bool runs_slower(const axis_entry *a, const axis_entry *b, int operands) {
  for (int k = 0; k < operands; k++) {
    const int64_t mine = magnitude(a->strides[k]), theirs = magnitude(b->strides[k]);
    if (mine && theirs && mine != theirs) return mine > theirs;
  }
  return false;
}

static axis_entry take_forwards(layout *result, int axis, int count, const view *const views[]) {
  axis_entry entry = {.extent = result->shape[axis]};
  const bool backwards = result->strides[0][axis] < 0;
  for (int k = 0; k < count; k++) {
    const int64_t stride = result->strides[k][axis];
    if (backwards) result->operands[k].offset += (entry.extent - 1) * stride * views[k]->width;
    entry.strides[k] = backwards ? -stride : stride;
  }
  return entry;
}

void tsv_sort_axes(layout *result, int fixed, int count, const view *const views[]) {
  axis_entry sorted[TSV_MAX_PLAN_RANK];
  const int listed = result->rank - fixed;
  for (int next = 0; next < listed; next++) {
    const axis_entry entry = take_forwards(result, fixed + next, count, views);
    int place = next;
    for (; place > 0 && runs_slower(&entry, &sorted[place - 1], count); place--)
      sorted[place] = sorted[place - 1];
    sorted[place] = entry;
  }
  result->rank = fixed;
  for (const axis_entry *entry = sorted; entry < sorted + listed; entry++)
    result->rank = append_axis(result, result->rank, fixed, count, entry->extent, entry->strides);
}

void tsv_split_complex(layout *result, int fixed, int count, const view *const views[]) {
  int64_t between_parts[MAX_OPERANDS] = {0};
  for (int k = 0; k < count; k++) {
    if (views[k]->immediate || !is_one_of(views[k]->dtype, COMPLEX_TYPES)) continue;
    between_parts[k] = 1;
    for (int axis = 0; axis < result->rank; axis++)
      result->strides[k][axis] *= 2;
  }
  result->rank = append_axis(result, result->rank, fixed, count, 2, between_parts);
}
