#include "reference.h"

#include <stdlib.h>

enum { SKIPPED = -1, BAD = -2, RUN = 256 };

bool ref_gathers_nan = true;

const ref_tensor *ref_at_bad_index(tsv_dtype dtype) {
  return ref_gathers_nan ? ref_unknown(dtype) : NULL;
}

/* The slice that the `i`th index names on an axis of `size`. */
static int64_t slice_at(const ref_indexing *indexing, int64_t i, int64_t size) {
  const ref_tensor *index = indexing->index;
  int64_t slice = ref_load_integer(index->data + i * index->steps[0], index->dtype);
  if (slice < 0 && indexing->negative == TSV_NEGATIVE_SKIP) return SKIPPED;
  if (slice < 0 && indexing->negative == TSV_NEGATIVE_WRAP) slice += size;
  return slice >= 0 && slice < size ? slice : BAD;
}

/* A cursor that goes round the first slice, and the bytes from one slice to the next. */
typedef struct slices {
  ref_cursor first;
  int64_t step, elements;
} slices;

static slices slices_of(const ref_tensor *tensor, int axis) {
  ref_tensor first = ref_slice(tensor, axis, 0);
  return (slices){ref_walk(&first, &first.shape), tensor->steps[axis], ref_count(&first.shape)};
}

/* Writes one element of a gather. */
typedef void (*gather_function)(char *to, const char *from, tsv_dtype dtype, double alpha);

static void gather(const ref_tensor *x, const ref_indexing *indexing, const ref_tensor *out,
                   gather_function put) {
  int axis = indexing->axis;
  slices xs = slices_of(x, axis), outs = slices_of(out, axis);
  const ref_tensor *nan = ref_at_bad_index(x->dtype);
  for (int64_t i = 0; i < out->shape.extents[axis]; i++) {
    int64_t slice = slice_at(indexing, i, x->shape.extents[axis]);
    for (int64_t left = outs.elements; left > 0; left--) {
      char *to = ref_next(&outs.first) + i * outs.step;
      if (slice == BAD && nan)
        ref_move(to, nan->data, ref_width(x->dtype));
      else if (slice < 0)
        memset(to, 0, (size_t)ref_width(x->dtype));
      else
        put(to, ref_next(&xs.first) + slice * xs.step, x->dtype, indexing->alpha);
    }
  }
}

static void put_same(char *to, const char *from, tsv_dtype dtype, double alpha) {
  (void)alpha;
  ref_move(to, from, ref_width(dtype));
}

void ref_index_select(const ref_tensor *x, const ref_indexing *indexing, ref_result *out) {
  gather(x, indexing, &out->exact, put_same);
}

/* A double has over twice a float's digits, so a sum or product of floats that is formed in double
 * and rounded again equals the one formed in float. */
static double float_term(const char *at, tsv_dtype dtype, double alpha) {
  tsv_dtype adding = ref_computing_type(dtype);
  return ref_round(ref_round(alpha, adding) * ref_load(at, dtype), adding);
}

static uint64_t integer_term(const char *at, tsv_dtype dtype, double alpha) {
  return (uint64_t)(int64_t)alpha * (uint64_t)ref_load_integer(at, dtype);
}

static void put_scaled(char *to, const char *from, tsv_dtype dtype, double alpha) {
  if (ref_is_float(dtype))
    ref_store(to, dtype, float_term(from, dtype, alpha));
  else
    ref_store_integer(to, dtype, (int64_t)integer_term(from, dtype, alpha));
}

void ref_index_add_grad(const ref_tensor *out_grad, const ref_indexing *indexing,
                        ref_result *source_grad) {
  ref_tensor from = ref_parts(out_grad), to = ref_parts(&source_grad->exact);
  gather(&from, indexing, &to, put_scaled);
  source_grad->any_nan = ref_is_float(to.dtype);
}

/* Sums each run from left to right, then the list of sums likewise, until one is left. */
static double sum_in_runs(double *terms, int64_t count, tsv_dtype adding) {
  if (count == 1) return terms[0];
  int64_t runs = 0;
  for (int64_t begin = 0; begin < count; begin += RUN) {
    double sum = terms[begin];
    for (int64_t i = begin + 1; i < begin + RUN && i < count; i++)
      sum = ref_round(sum + terms[i], adding);
    terms[runs++] = sum;
  }
  return sum_in_runs(terms, runs, adding);
}

/* The terms of one destination slice. */
typedef struct term_list {
  int64_t *offsets; /* from the source's first slice, by rising i */
  int64_t count;
  double *values; /* room for the terms of one element */
  tsv_dtype dtype;
  double alpha;
} term_list;

static void add_terms(char *to, const char *source, const term_list *list) {
  tsv_dtype dtype = list->dtype, adding = ref_computing_type(dtype);
  if (!ref_is_float(dtype)) {
    uint64_t sum = (uint64_t)ref_load_integer(to, dtype);
    for (int64_t k = 0; k < list->count; k++)
      sum += integer_term(source + list->offsets[k], dtype, list->alpha);
    ref_store_integer(to, dtype, (int64_t)sum);
    return;
  }
  for (int64_t k = 0; k < list->count; k++)
    list->values[k] = float_term(source + list->offsets[k], dtype, list->alpha);
  list->values[0] = ref_round(ref_load(to, dtype) + list->values[0], adding);
  ref_store(to, dtype, sum_in_runs(list->values, list->count, adding));
}

void ref_index_add(const ref_tensor *x, const ref_indexing *indexing, const ref_tensor *source,
                   ref_result *out) {
  ref_tensor from = ref_parts(source), to = ref_parts(&out->exact);
  slices sources = slices_of(&from, indexing->axis), outs = slices_of(&to, indexing->axis);
  int64_t count = from.shape.extents[indexing->axis], size = to.shape.extents[indexing->axis];
  ref_copy(x, out);
  out->any_nan = ref_is_float(to.dtype);

  /* Links the positions that name each slice. They count from 1, so that 0 ends a chain. */
  int64_t *first = ref_allocate(size, sizeof *first), *next = ref_allocate(count, sizeof *next);
  for (int64_t i = count - 1; i >= 0; i--) {
    int64_t slice = slice_at(indexing, i, size);
    if (slice < 0) continue;
    next[i] = first[slice];
    first[slice] = i + 1;
  }

  term_list list = {ref_allocate(count, sizeof(int64_t)), 0, ref_allocate(count, sizeof(double)),
                    to.dtype, indexing->alpha};
  for (int64_t slice = 0; slice < size; slice++) {
    list.count = 0;
    for (int64_t link = first[slice]; link > 0; link = next[link - 1])
      list.offsets[list.count++] = (link - 1) * sources.step;
    for (int64_t left = outs.elements; left > 0 && list.count > 0; left--)
      add_terms(ref_next(&outs.first) + slice * outs.step, ref_next(&sources.first), &list);
  }
  free(list.offsets);
  free(list.values);
  free(first);
  free(next);
}
