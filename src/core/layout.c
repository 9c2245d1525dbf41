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

static bool continues_last_axis(const layout *result, const axis_entry *inner, int operands) {
  for (int k = 0; k < operands; k++) {
    int64_t run;
    if (__builtin_mul_overflow(inner->strides[k], inner->extent, &run) ||
        run != result->strides[k][result->rank - 1])
      return false;
  }
  return true;
}

/* Appends an axis, or merges it into the last one unless that is among the first `fixed`. */
static void append(layout *result, const axis_entry *entry, int operands, int fixed) {
  if (result->rank > fixed && continues_last_axis(result, entry, operands))
    result->shape[result->rank - 1] *= entry->extent;
  else
    result->shape[result->rank++] = entry->extent;
  for (int k = 0; k < operands; k++)
    result->strides[k][result->rank - 1] = entry->strides[k];
}

static void reverse(layout *result, axis_entry *entry, const int widths[], int operands) {
  for (int k = 0; k < operands; k++) {
    result->operands[k].offset += (entry->extent - 1) * entry->strides[k] * widths[k];
    entry->strides[k] = -entry->strides[k];
  }
}

void tsv_lay_out(layout *result, const view *space, layout_rules rules, int count,
                 const view *const views[]) {
  int parts[MAX_OPERANDS], widths[MAX_OPERANDS];
  for (int k = 0; k < count; k++) {
    const view *tensor = views[k];
    result->operands[k] = operand_of(tensor, result->strides[k]);
    const bool moves = tensor->present && !tensor->immediate;
    parts[k] = !moves ? 0 : rules.split_complex && is_one_of(tensor->dtype, COMPLEX_TYPES) ? 2 : 1;
    widths[k] = !moves ? 0 : parts[k] == 2 ? tensor->width / 2 : tensor->width;
  }

  result->rank = 0;
  axis_entry entries[TSV_MAX_PLAN_RANK];
  const axis_entry *order[TSV_MAX_PLAN_RANK];
  int listed = 0;
  for (int axis = 0; axis < space->rank; axis++) {
    axis_entry *entry = &entries[axis];
    entry->extent = space->shape[axis];
    for (int k = 0; k < count; k++)
      entry->strides[k] = parts[k] ? parts[k] * stride_within(views[k], space->rank, axis) : 0;
    if (rules.has_axis && axis == rules.axis) {
      append(result, entry, count, 1);
    } else if (entry->extent != 1) {
      int place = listed++;
      if (!rules.keep_order) {
        if (count > 0 && entry->strides[0] < 0) reverse(result, entry, widths, count);
        for (; place > 0 && runs_slower(entry, order[place - 1], count); place--)
          order[place] = order[place - 1];
      }
      order[place] = entry;
    }
  }

  const int fixed = result->rank;
  for (int place = 0; place < listed; place++)
    append(result, order[place], count, fixed);

  const bool split = count > 0 && parts[0] == 2;
  if (split || result->rank == fixed) {
    axis_entry last = {.extent = split ? 2 : 1};
    for (int k = 0; k < count; k++)
      last.strides[k] = parts[k] == 2;
    append(result, &last, count, fixed);
  }
}
