#include "tensor.h"

#include <stdio.h>
#include <stdlib.h>

void *ref_allocate(int64_t count, size_t size) {
  void *memory = calloc((size_t)count + 1, size);
  if (memory) return memory;
  perror("reference");
  exit(EXIT_FAILURE);
}

int64_t ref_count(const ref_shape *shape) {
  int64_t count = 1;
  for (int axis = 0; axis < shape->rank; axis++)
    count *= shape->extents[axis];
  return count;
}

int64_t ref_row_length(const ref_shape *shape) {
  return shape->rank > 0 ? shape->extents[shape->rank - 1] : 1;
}

ref_shape ref_without_axis(ref_shape shape, int axis) {
  if (shape.rank == 0) return shape;
  shape.rank--;
  for (; axis < shape.rank; axis++)
    shape.extents[axis] = shape.extents[axis + 1];
  return shape;
}

ref_shape ref_common_shape(const ref_shape *a, const ref_shape *b) {
  if (a->rank < b->rank) return ref_common_shape(b, a);
  ref_shape common = *a;
  for (int axis = 0; axis < b->rank; axis++)
    if (b->extents[axis] != 1) common.extents[a->rank - b->rank + axis] = b->extents[axis];
  return common;
}

ref_tensor ref_dense(void *data, tsv_dtype dtype, const ref_shape *shape) {
  ref_tensor dense = {.data = data, .dtype = dtype, .shape = *shape};
  int64_t step = ref_width(dtype);
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    dense.steps[axis] = step;
    step *= shape->extents[axis];
  }
  return dense;
}

ref_tensor ref_broadcast(const ref_tensor *tensor, const ref_shape *shape) {
  static char zero[16];
  if (!tensor) return (ref_tensor){.data = zero, .dtype = TSV_FLOAT64, .shape = *shape};
  ref_tensor view = {.data = tensor->data, .dtype = tensor->dtype, .shape = *shape};
  int added = shape->rank - tensor->shape.rank;
  for (int axis = 0; axis < tensor->shape.rank; axis++)
    if (tensor->shape.extents[axis] != 1) view.steps[added + axis] = tensor->steps[axis];
  return view;
}

ref_tensor ref_parts(const ref_tensor *tensor) {
  ref_tensor parts = *tensor;
  parts.dtype = ref_part_type(tensor->dtype);
  if (parts.dtype != tensor->dtype) {
    parts.steps[parts.shape.rank] = ref_width(parts.dtype);
    parts.shape.extents[parts.shape.rank++] = 2;
  }
  return parts;
}

char *ref_element(const ref_tensor *tensor, int64_t place) {
  char *at = tensor->data;
  for (int axis = tensor->shape.rank - 1; axis >= 0; axis--) {
    at += place % tensor->shape.extents[axis] * tensor->steps[axis];
    place /= tensor->shape.extents[axis];
  }
  return at;
}

ref_tensor ref_slice(const ref_tensor *tensor, int axis, int64_t position) {
  ref_tensor slice = *tensor;
  slice.data += position * tensor->steps[axis];
  slice.shape = ref_without_axis(tensor->shape, axis);
  for (; axis < slice.shape.rank; axis++)
    slice.steps[axis] = tensor->steps[axis + 1];
  return slice;
}

ref_tensor ref_axis_last(const ref_tensor *tensor, int axis) {
  if (tensor->shape.rank == 0) return *tensor;
  ref_tensor moved = ref_slice(tensor, axis, 0);
  moved.steps[moved.shape.rank] = tensor->steps[axis];
  moved.shape.extents[moved.shape.rank++] = tensor->shape.extents[axis];
  return moved;
}

ref_cursor ref_walk(const ref_tensor *tensor, const ref_shape *shape) {
  ref_tensor view = ref_broadcast(tensor, shape);
  while (view.shape.rank > 0 && ref_row_length(&view.shape) == 1)
    view.shape.rank--;
  int64_t step = view.shape.rank > 0 ? view.steps[view.shape.rank - 1] : 0;
  return (ref_cursor){view.data, step, ref_row_length(&view.shape), view, {0}};
}

ref_cursor ref_walk_rows(const ref_tensor *tensor, const ref_shape *shape, int axis) {
  ref_tensor view = ref_broadcast(tensor, shape);
  ref_tensor rows = ref_axis_last(&view, axis);
  return ref_walk(&rows, &rows.shape);
}

void ref_start_next_row(ref_cursor *cursor) {
  const ref_tensor *tensor = &cursor->tensor;
  cursor->left = ref_row_length(&tensor->shape);
  cursor->at -= (cursor->left - 1) * cursor->step;
  for (int axis = tensor->shape.rank - 2; axis >= 0; axis--) {
    if (++cursor->position[axis] < tensor->shape.extents[axis]) {
      cursor->at += tensor->steps[axis];
      return;
    }
    cursor->at -= (cursor->position[axis] - 1) * tensor->steps[axis];
    cursor->position[axis] = 0;
  }
}
