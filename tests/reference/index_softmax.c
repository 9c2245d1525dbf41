/* The softmaxes by index: each group's members go through the softmax of one row. */
#include "terms.h"

#include <stdlib.h>

static void group_ranges(const ref_tensor *x, const ref_tensor *y_grad, bool logarithm,
                         ref_result *row) {
  if (y_grad)
    (logarithm ? ref_log_softmax_grad : ref_softmax_grad)(x, y_grad, NULL, 0, row);
  else
    (logarithm ? ref_log_softmax : ref_softmax)(x, NULL, 0, row);
}

void ref_index_softmax(const ref_tensor *x, const ref_tensor *y_grad, const ref_indexing *indexing,
                       int64_t size, bool logarithm, ref_result *out) {
  const int axis = indexing->axis;
  const int64_t count = x->shape.extents[axis], elements = ref_count(&x->shape);
  int64_t *group = ref_slices(indexing->index, count, size, indexing->negative);
  const ref_groups groups = ref_group(group, count);
  ref_cell *xs = ref_lines(x, &x->shape, axis), *upstream = ref_lines(y_grad, &x->shape, axis);
  ref_range *line = ref_allocate(count, sizeof *line);
  const ref_tensor ranges = ref_add_ranges(out);
  ref_cursor to = ref_walk_rows(&ranges, &x->shape, axis);
  for (int64_t first = 0; first < elements; first += count) {
    for (int64_t i = 0; i < count; i++)
      line[i] = ref_exactly(group[i] == REF_BAD ? NAN : logarithm && !y_grad ? -INFINITY : 0);
    for (int64_t begin = 0, end; begin < groups.count; begin = end) {
      end = ref_group_end(&groups, begin);
      const int64_t *members = groups.positions + begin;
      const ref_tensor own = ref_members(xs + first, members, end - begin, x->dtype);
      const ref_tensor own_grad = ref_members(upstream + first, members, end - begin, x->dtype);
      ref_result row = {.exact = own};
      group_ranges(&own, y_grad ? &own_grad : NULL, logarithm, &row);
      for (int64_t k = 0; k < end - begin; k++)
        line[members[k]] = row.ranges[k];
      free(row.ranges);
      free(own.data);
      free(own_grad.data);
    }
    for (int64_t i = 0; i < count; i++)
      ref_put_range(&to, line[i]);
  }
  free(line);
  free(upstream);
  free(xs);
  free(groups.positions);
  free(group);
}
