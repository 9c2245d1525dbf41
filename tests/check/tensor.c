#include "tensor.h"

#include "arena.h"
#include "report.h"

#include <stdlib.h>

enum { MAX_TENSORS = 64, GUARD = 256, SMALL = 1 << 16 };

tensor tensors[MAX_TENSORS];
int tensor_count;

/* Fast paths need all of a call's layouts to be clean, so a case draws them in one style. */
typedef enum layout_style { CLEAN, SLICED, ALL_PERMUTED, WILD, ALL_SHIFTED } layout_style;

static struct {
  layout_style style;
  int shared_order[REF_MAX_RANK];
  bool may_overlap, sealed;
} state;

void reset_tensors(void) {
  for (; tensor_count > 0; tensor_count--)
    free(tensors[tensor_count - 1].expected.ranges);
  arena.used = 0;
  state.style = PICK(layout_style, CLEAN, CLEAN, CLEAN, CLEAN, CLEAN, SLICED, SLICED, ALL_PERMUTED,
                     WILD, WILD, WILD);
  random_order(state.shared_order, REF_MAX_RANK);
  state.may_overlap = one_in(12);
  state.sealed = false;
}

void keep_dense(bool shifted) {
  state.style = shifted ? ALL_SHIFTED : CLEAN;
  state.may_overlap = false;
}

unsigned input_layout(void) {
  unsigned flags = chosen_flags(), rare_flags = flags & chosen_flags();
  switch (state.style) {
  case CLEAN: return DENSE;
  case ALL_SHIFTED: return SHIFTED;
  case SLICED: return flags & (SHIFTED | PADDED);
  case ALL_PERMUTED: return ALIKE | (rare_flags & SHIFTED);
  default:
    return (flags & (SHIFTED | PERMUTED)) | (rare_flags & (PADDED | STEPPED | REVERSED | REPEATED));
  }
}

unsigned output_layout(void) { return input_layout() & ~(unsigned)REPEATED; }

/* The axes from the fastest in memory to the slowest. */
static void draw_order(int *order, int rank, unsigned layout) {
  bool row_major = true;
  random_order(order, rank);
  for (int i = 0; i < rank; i++)
    row_major &= order[i] == rank - 1 - i;
  if (layout & PERMUTED) {
    if (row_major && rank > 1) draw_order(order, rank, layout);
    return;
  }
  for (int i = 0; i < REF_MAX_RANK; i++) {
    int from_last = layout & ALIKE ? state.shared_order[i] : i;
    if (from_last < rank) *order++ = rank - 1 - from_last;
  }
}

/* Gaps take a large tensor to at most about three times its size. */
static void draw_strides(int64_t *strides, const ref_shape *shape, unsigned layout) {
  int order[REF_MAX_RANK] = {0};
  draw_order(order, shape->rank, layout);
  bool small = ref_count(shape) < SMALL;
  int64_t stride = layout & STEPPED ? between(2, small ? 5 : 2) : 1;
  int paddings = layout & PADDED ? (int)between(1, 2) : 0;
  for (int i = 0; i < shape->rank; i++) {
    int64_t extent = shape->extents[order[i]], *result = &strides[order[i]];
    *result = layout & REVERSED && one_in(2) ? -stride : stride;
    if (extent <= 1) {
      if (state.style == WILD && layout != DENSE) *result = between(-9, 9);
    } else if (layout & REPEATED && one_in(2)) {
      *result = one_in(6) ? *result / 2 : 0;
    } else {
      stride *= extent;
      int64_t gap = PICK(int64_t, 1, 3, 16, 16 - stride % 16);
      if ((small || 4 * gap <= stride) && paddings-- > 0) stride += gap;
    }
  }
}

static tensor *new_tensor(const char *name, tsv_dtype dtype, ref_shape shape, unsigned layout) {
  if (tensor_count == MAX_TENSORS) fail("the case has too many tensors");
  tensor *t = &tensors[tensor_count++];
  *t = (tensor){.name = name, .layout = layout, .initial = {.dtype = dtype, .shape = shape}};
  t->live = tsv_host_tensor(NULL, dtype, shape.rank, t->initial.shape.extents);
  t->live.strides = t->strides;
  return t;
}

/* Sets the steps and the span, as if the first element were at offset 0. */
static void measure(tensor *t) {
  int64_t width = ref_width(t->initial.dtype);
  bool empty = count_of(t) == 0;
  t->end = empty ? 0 : width;
  for (int axis = 0; axis < t->initial.shape.rank; axis++) {
    int64_t step = t->initial.steps[axis] = t->strides[axis] * width;
    if (!empty) *(step < 0 ? &t->begin : &t->end) += step * (t->initial.shape.extents[axis] - 1);
  }
}

static void place(tensor *t, int64_t offset) {
  t->begin += offset;
  t->end += offset;
  t->initial.data = arena.initial + offset;
  t->expected.exact = in_image(t, arena.expected);
  int64_t base = one_in(2) ? offset : offset / GUARD * GUARD;
  if (on_cpu() || t->layout & ON_HOST) {
    t->live.data = arena.host + base;
    t->live.byte_offset = (uint64_t)(offset - base);
  } else {
    t->live.device = arena.device;
    t->live.data = arena.handle;
    t->live.byte_offset = (uint64_t)offset;
  }
  if (count_of(t) == 0 && one_in(2)) {
    t->live.data = NULL;
    t->live.byte_offset = 0;
  }
}

/* Lays out a tensor whose lowest byte is at or just after `begin`. */
static tensor *tensor_at(const char *name, tsv_dtype dtype, ref_shape shape, unsigned layout,
                         int64_t begin) {
  if (state.sealed) fail("the case makes %s after the reference has run", name);
  tensor *t = new_tensor(name, dtype, shape, layout);
  draw_strides(t->strides, &shape, layout);
  measure(t);
  if ((layout & ~(unsigned)(SHIFTED | ON_HOST)) == DENSE && one_in(2)) t->live.strides = NULL;
  int64_t alignment = ref_width(ref_part_type(dtype));
  if (layout & SHIFTED) begin += alignment * (one_in(2) ? 1 : between(1, 128 / alignment));
  if (layout & BARELY_16) begin += 16;
  place(t, (begin + alignment - 1) / alignment * alignment - t->begin);
  grow_arena(t->end + GUARD);
  return t;
}

tensor *tensor_as(const char *name, tsv_dtype dtype, ref_shape shape, unsigned layout) {
  return tensor_at(name, dtype, shape, layout, (arena.used / GUARD + 2) * GUARD);
}

tensor *input(const char *name, tsv_dtype dtype, ref_shape shape) {
  return tensor_as(name, dtype, shape, input_layout());
}

tensor *apart(const char *name, tsv_dtype dtype, ref_shape shape) {
  return tensor_as(name, dtype, shape, output_layout());
}

tensor *output(const char *name, tsv_dtype dtype, ref_shape shape) {
  const tensor *other = &tensors[below(tensor_count)];
  bool overlaps = state.may_overlap && tensor_count > 0 && !other->is_scalar;
  state.may_overlap = false;
  if (!overlaps) return apart(name, dtype, shape);
  int64_t shift = PICK(int64_t, 0, 1, -16, below(other->end - other->begin));
  return tensor_at(name, dtype, shape, output_layout(), other->begin + shift);
}

static bool same_shape(const ref_shape *a, const ref_shape *b) {
  return a->rank == b->rank && !memcmp(a->extents, b->extents, (size_t)a->rank * sizeof(int64_t));
}

tensor *output_or(const tensor *x, const char *name, tsv_dtype dtype, ref_shape shape) {
  bool fits = x->initial.dtype == dtype && same_shape(&x->initial.shape, &shape);
  if (!fits || x->layout & REPEATED || !one_in(4)) return output(name, dtype, shape);
  state.may_overlap = false;
  return view_of(x, name, shape, x->strides, 0);
}

tensor *view_of(const tensor *base, const char *name, ref_shape shape, const int64_t *strides,
                int64_t offset) {
  tensor *t = new_tensor(name, base->initial.dtype, shape, base->layout);
  memcpy(t->strides, strides, (size_t)shape.rank * sizeof *strides);
  measure(t);
  place(t, base->initial.data - arena.initial + offset * ref_width(base->initial.dtype));
  return t;
}

tensor *scalar(const char *name, tsv_dtype dtype) {
  tensor *t = new_tensor(name, dtype, NO_AXES, DENSE);
  t->is_scalar = true;
  t->initial.data = t->scalar;
  t->live = tsv_scalar(t->scalar, dtype);
  return t;
}

void move_tensor(tensor *t, tsv_dtype dtype, ref_shape shape, const int64_t *strides,
                 int64_t offset) {
  t->initial = (ref_tensor){.dtype = dtype, .shape = shape};
  memcpy(t->strides, strides, (size_t)shape.rank * sizeof *strides);
  t->begin = 0;
  measure(t);
  place(t, offset);
  grow_arena(t->end + GUARD);
}

ref_tensor in_image(const tensor *t, char *image) {
  ref_tensor view = t->initial;
  view.data = image + (view.data - arena.initial);
  return view;
}

void seal_inputs(void) {
  if (!state.sealed) memcpy(arena.expected, arena.initial, (size_t)arena.used);
  state.sealed = true;
}

ref_result *expected(tensor *t) {
  if (!t) return NULL;
  seal_inputs();
  t->role = OUTPUT;
  return &t->expected;
}
