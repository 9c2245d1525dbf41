/* Shorthand for the cases whose inputs and results are written out. */
#ifndef CHECK_CASES_KNOWN_H
#define CHECK_CASES_KNOWN_H

#include "check/case.h"

#define STRIDES(...) LIST(int64_t, __VA_ARGS__)

static inline tensor *mask_of(ref_shape shape, const double *values, int count) {
  return listed("mask", TSV_BOOL, shape, values, count);
}

static inline tensor *index_of(const double *values, int count) {
  return listed("index", PICK(tsv_dtype, TSV_INT32, TSV_INT64), SHAPE(count), values, count);
}

/* `value` seen in every place of `shape`. */
static inline tensor *expanded(const char *name, tsv_dtype dtype, ref_shape shape, double value) {
  return view_of(listed(name, dtype, NO_AXES, VALUES(value)), name, shape, STRIDES(0, 0), 0);
}

static inline void run_copy(const tensor *source, const tensor *out) {
  while (next_run())
    submit(tsv_copy(context(), live(source), live(out)));
}

static inline void run_expand_grad(const tensor *out_grad, const tensor *x_grad) {
  while (next_run())
    submit(tsv_expand_grad(context(), live(out_grad), live(x_grad)));
}

static inline void run_masked_fill(const tensor *x, const tensor *mask, const tensor *value,
                                   const tensor *out) {
  while (next_run())
    submit(tsv_masked_fill(context(), live(x), live(mask), live(value), live(out)));
}

static inline void run_masked_select(const tensor *x, const tensor *mask, const tensor *out) {
  while (next_run())
    submit(tsv_masked_select(context(), live(x), live(mask), NULL, live(out)));
}

static inline void run_index_select(const tensor *x, const tensor *index, const tensor *out) {
  while (next_run())
    submit(tsv_index_select(context(), live(x), live(index), 0, NULL, live(out)));
}

static inline void run_index_add(const tensor *x, const tensor *index, const tensor *source,
                                 const tensor *out) {
  while (next_run())
    submit(tsv_index_add(context(), live(x), live(index), live(source), 0, NULL, live(out)));
}

static inline void run_log_softmax(const tensor *x, int axis, const tensor *out) {
  while (next_run())
    submit(tsv_log_softmax(context(), live(x), axis, NULL, live(out)));
}

#endif
