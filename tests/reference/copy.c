#include "reference.h"

#include <stdlib.h>

ref_tensor ref_add_ranges(ref_result *result) {
  ref_shape shape = ref_parts(&result->exact).shape;
  result->ranges = ref_allocate(ref_count(&shape), sizeof(ref_range));
  return ref_dense(result->ranges, TSV_COMPLEX128, &shape); /* also a pair of doubles */
}

void ref_copy(const ref_tensor *source, ref_result *out) {
  const ref_shape *shape = &out->exact.shape;
  ref_cursor from = ref_walk(source, shape), to = ref_walk(&out->exact, shape);
  for (int64_t left = ref_count(shape); left > 0; left--)
    ref_move(ref_next(&to), ref_next(&from), ref_width(out->exact.dtype));
}

const ref_tensor *ref_unknown(tsv_dtype dtype) {
  static uint64_t ones[] = {UINT64_MAX, UINT64_MAX};
  static ref_tensor nan = {.data = (char *)ones};
  nan.dtype = dtype;
  return dtype >= TSV_FLOAT16 ? &nan : NULL;
}

/* For each term, the element of a dense array of `out_shape` that it is added to. */
static ref_cursor walk_totals(void *totals, size_t size, const ref_shape *out_shape,
                              const ref_shape *shape) {
  ref_tensor view = ref_dense(totals, TSV_UINT8, out_shape);
  for (int axis = 0; axis < out_shape->rank; axis++)
    view.steps[axis] *= (int64_t)size;
  return ref_walk(&view, shape);
}

static void sum_integers(const ref_tensor *terms, const ref_tensor *mask, bool masked,
                         ref_result *out) {
  const ref_shape *shape = &terms->shape, *out_shape = &out->exact.shape;
  int64_t count = ref_count(out_shape);
  uint64_t *totals = ref_allocate(count, sizeof *totals);
  ref_cursor term = ref_walk(terms, shape), truth = ref_walk(mask, shape);
  ref_cursor total = walk_totals(totals, sizeof *totals, out_shape, shape);
  for (int64_t left = ref_count(shape); left > 0; left--) {
    uint64_t value = (uint64_t)ref_next_integer(&term);
    *(uint64_t *)ref_next(&total) += ref_next_truth(&truth) == masked ? value : 0;
  }
  ref_cursor to = ref_walk(&out->exact, out_shape);
  for (int64_t i = 0; i < count; i++)
    ref_store_integer(ref_next(&to), terms->dtype, (int64_t)totals[i]);
  free(totals);
}

static void sum_floats(const ref_tensor *terms, const ref_tensor *mask, bool masked,
                       ref_result *out) {
  const ref_shape *shape = &terms->shape, *out_shape = &out->exact.shape;
  tsv_dtype dtype = ref_part_type(terms->dtype);
  int64_t width = ref_width(dtype), parts = ref_width(terms->dtype) / width;
  int64_t count = ref_count(out_shape) * parts;
  ref_sum *totals = ref_allocate(count, sizeof *totals);
  ref_cursor term = ref_walk(terms, shape), truth = ref_walk(mask, shape);
  ref_cursor total = walk_totals(totals, (size_t)parts * sizeof *totals, out_shape, shape);
  for (int64_t left = ref_count(shape); left > 0; left--) {
    const char *from = ref_next(&term);
    ref_sum *sums = (ref_sum *)ref_next(&total);
    if (ref_next_truth(&truth) != masked) continue;
    for (int64_t part = 0; part < parts; part++)
      ref_add(&sums[part], ref_load(from + part * width, dtype));
  }
  ref_add_ranges(out);
  for (int64_t i = 0; i < count; i++)
    out->ranges[i] = ref_within(ref_total(&totals[i]), ref_sum_error(&totals[i], dtype));
  free(totals);
}

void ref_sum_down(const ref_tensor *terms, const ref_tensor *mask, bool masked, ref_result *out) {
  if (ref_count(&out->exact.shape) == ref_count(&terms->shape)) {
    /* Nothing is added, so every bit is kept. */
    ref_result whole = {.exact = ref_broadcast(&out->exact, &terms->shape)};
    ref_masked_fill(masked ? NULL : terms, mask, masked ? terms : NULL, &whole);
  } else if (ref_is_float(terms->dtype)) {
    sum_floats(terms, mask, masked, out);
  } else {
    sum_integers(terms, mask, masked, out);
  }
}
