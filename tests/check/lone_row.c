#include "lone_row.h"

#include <inttypes.h>

/* The row's part of a tensor that broadcasts to `shape`, in which the axis is `axis` or absent. */
static ref_tensor row_part(const lone_row *row, const ref_tensor *t, const ref_shape *shape) {
  ref_tensor part = ref_broadcast(t, shape);
  if (shape->rank > row->rows.rank) part = ref_axis_last(&part, row->axis);
  int64_t number = row->number;
  for (int axis = row->rows.rank - 1; axis >= 0; axis--) {
    part = ref_slice(&part, axis, number % row->rows.extents[axis]);
    number /= row->rows.extents[axis];
  }
  return part;
}

lone_row choose_row(const problem *p, const tensor *const along[4]) {
  lone_row row = {.rows = ref_without_axis(p->shape, p->axis), .axis = p->axis};
  row.wanted = p->shape.rank > 1 && ref_count(&p->shape) > 0 && !p->faulty;
  for (int i = 0; i < 4 && row.wanted; i++) {
    if (!along[i]) continue;
    ref_tensor view = ref_broadcast(initial(along[i]), &p->shape);
    row.wanted = view.steps[p->axis] == ref_width(view.dtype);
  }
  row.number = below(ref_count(&row.rows));
  return row;
}

const DLTensor *lone_input(const lone_row *row, const tensor *t, const ref_shape *shape) {
  if (!row->wanted || !t || t->is_scalar) return live(t);
  ref_tensor part = row_part(row, initial(t), shape);
  tensor *copy = tensor_as("(row alone)", part.dtype, part.shape, one_in(3) ? DENSE : SHIFTED);
  ref_copy(&part, &(ref_result){.exact = copy->initial});
  return live(copy);
}

const DLTensor *lone_output(lone_row *row, const tensor *t) {
  if (!row->wanted || !t) return NULL;
  ref_shape shape = row_part(row, initial(t), &t->initial.shape).shape;
  tensor *alone = tensor_as("(row alone)", t->initial.dtype, shape, one_in(3) ? DENSE : SHIFTED);
  alone->role = OBSERVED;
  row->batch[row->outputs] = t;
  row->alone[row->outputs++] = alone;
  return live(alone);
}

void compare_lone_row(const lone_row *row) {
  for (int i = 0; i < row->outputs; i++) {
    const ref_tensor *whole = &row->batch[i]->expected.exact;
    ref_tensor part = row_part(row, whole, &whole->shape);
    ref_cursor batch = ref_walk(&part, &part.shape);
    ref_cursor alone = ref_walk(&row->alone[i]->expected.exact, &part.shape);
    for (int64_t j = 0; j < ref_row_length(&part.shape); j++) {
      const char *a = ref_next(&batch), *b = ref_next(&alone);
      if (memcmp(a, b, (size_t)ref_width(part.dtype)) != 0)
        fail("%s has %s at place %" PRId64 " of row %s, but %s for that row alone",
             row->batch[i]->name, format_element(a, part.dtype, 0), j,
             format_place(&row->rows, row->number), format_element(b, part.dtype, 1));
    }
  }
}
