#include "terms.h"

#include <stdlib.h>

int64_t *ref_slices(const ref_tensor *index, int64_t count, int64_t size, tsv_negative negative) {
  int64_t *slices = ref_allocate(count, sizeof *slices);
  for (int64_t i = 0; i < count; i++) {
    int64_t slice = index ? ref_load_integer(index->data + i * index->steps[0], index->dtype) : i;
    const bool is_padding = slice < 0 && negative == TSV_NEGATIVE_SKIP;
    if (slice < 0 && negative == TSV_NEGATIVE_WRAP) slice += size;
    slices[i] = is_padding ? REF_PADDING : slice >= 0 && slice < size ? slice : REF_BAD;
  }
  return slices;
}

static int64_t wrapped(uint64_t bits, tsv_dtype dtype) {
  if (dtype == TSV_BOOL) return bits != 0;
  const int unused = (int)(64 - 8 * ref_width(dtype));
  if (dtype >= TSV_UINT8) return (int64_t)(bits << unused >> unused);
  return (int64_t)(bits << unused) >> unused;
}

ref_cell *ref_lines(const ref_tensor *tensor, const ref_shape *shape, int axis) {
  const int64_t count = ref_count(shape);
  ref_cell *cells = ref_allocate(count, sizeof *cells);
  ref_cursor element = ref_walk_rows(tensor, shape, axis);
  for (int64_t k = 0; k < count; k++) {
    if (!tensor)
      cells[k].real = 1;
    else if (ref_is_float(tensor->dtype))
      cells[k].real = ref_next_float(&element);
    else
      cells[k].whole = wrapped((uint64_t)ref_next_integer(&element), tensor->dtype);
  }
  return cells;
}

ref_cell ref_multiply(ref_cell a, ref_cell b, tsv_dtype dtype) {
  if (ref_is_float(dtype))
    return (ref_cell){.real = ref_round(a.real * b.real, ref_computing_type(dtype))};
  return (ref_cell){.whole = wrapped((uint64_t)a.whole * (uint64_t)b.whole, dtype)};
}

static int compare_pairs(const void *first, const void *second) {
  const int64_t *a = first, *b = second;
  const int k = a[0] == b[0];
  return (a[k] > b[k]) - (a[k] < b[k]);
}

ref_groups ref_group(const int64_t *group, int64_t count) {
  int64_t *pairs = ref_allocate(2 * count, sizeof *pairs), placed = 0;
  for (int64_t i = 0; i < count; i++) {
    if (group[i] < 0) continue;
    pairs[2 * placed] = group[i];
    pairs[2 * placed++ + 1] = i;
  }
  qsort(pairs, (size_t)placed, 2 * sizeof *pairs, compare_pairs);
  for (int64_t k = 0; k < placed; k++)
    pairs[k] = pairs[2 * k + 1];
  return (ref_groups){placed, pairs, group};
}

int64_t ref_group_end(const ref_groups *groups, int64_t begin) {
  const int64_t own = groups->group[groups->positions[begin]];
  while (begin < groups->count && groups->group[groups->positions[begin]] == own)
    begin++;
  return begin;
}

ref_tensor ref_members(const ref_cell *line, const int64_t *positions, int64_t count,
                       tsv_dtype dtype) {
  const tsv_dtype computing = ref_computing_type(dtype);
  const ref_tensor members = ref_dense(ref_allocate(count, (size_t)ref_width(computing)), computing,
                                       &(ref_shape){1, {count}});
  for (int64_t k = 0; k < count; k++)
    ref_store(members.data + k * members.steps[0], computing, line[positions[k]].real);
  return members;
}
