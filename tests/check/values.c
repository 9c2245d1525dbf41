#include "values.h"

#include <stdlib.h>

void store_number(void *at, tsv_dtype dtype, double value) {
  if (ref_is_float(dtype))
    ref_store(at, dtype, value);
  else
    ref_store_integer(at, dtype, (int64_t)value);
}

static void store_listed(const ref_tensor *t, const double *values, int count) {
  ref_cursor element = ref_walk(t, &t->shape);
  for (int64_t i = 0, end = ref_count(&t->shape); i < end; i++)
    store_number(ref_next(&element), t->dtype, values[i < count ? i : count - 1]);
}

void set_all(const tensor *t, double value) { store_listed(&t->initial, &value, 1); }

tensor *listed(const char *name, tsv_dtype dtype, ref_shape shape, const double *values,
               int count) {
  tensor *t = apart(name, dtype, shape);
  store_listed(&t->initial, values, count);
  return t;
}

void expect_listed(tensor *t, const double *values, int count) {
  store_listed(&expected(t)->exact, values, count);
  t->expected.any_nan = ref_is_float(t->initial.dtype);
}

void expect_log_prob(tensor *t, long double exact) {
  ref_add_ranges(expected(t));
  for (int64_t i = 0, count = count_of(t); i < count; i++)
    t->expected.ranges[i] = ref_log_prob_range(exact, t->initial.dtype);
}

tensor *counting(const char *name, tsv_dtype dtype, ref_shape shape) {
  tensor *t = tensor_as(name, dtype, shape, DENSE);
  for (int64_t i = 0, count = count_of(t); i < count; i++)
    store_number(t->initial.data + i * ref_width(dtype), dtype, (double)i);
  return t;
}

tensor *number(const char *name, tsv_dtype dtype, double value) {
  tensor *t = scalar(name, dtype);
  set_all(t, value);
  return t;
}

tensor *random_scalar(const char *name, tsv_dtype dtype) {
  tensor *t = scalar(name, dtype);
  int64_t width = ref_width(dtype), part = ref_width(ref_part_type(dtype));
  random_bytes(t->scalar, width);
  if (dtype == TSV_BOOL) t->scalar[0] &= 1;
  for (int64_t last = part - 1; last < width && dtype >= TSV_FLOAT16; last += part)
    t->scalar[last] &= (char)~0x40; /* the exponent's top bit */
  return t;
}

tensor *random_mask(ref_shape shape) {
  tensor *mask = input("mask", PICK(tsv_dtype, TSV_BOOL, TSV_BOOL, TSV_INT8, TSV_UINT8), shape);
  int64_t count = count_of(mask);
  double density = PICK(double, 0, 0.001, 0.02, 0.15, 0.5, 0.5, 0.5, 0.5, 0.5, 0.85, 0.99, 1);
  if (count < 100 && density > 0 && density < 1) density = 0.2 + 0.6 * density;
  int64_t longest_run = one_in(4) ? edge_length(1, count / 2 + 1) : 1;
  bool any_byte = one_in(2);
  ref_cursor element = walk(mask);
  for (int64_t run = 0, truth = 0; count > 0; count--, run--) {
    if (run == 0) {
      run = longest_run > 1 ? between(1, longest_run) : 1;
      truth = uniform() < density;
    }
    unsigned char *byte = (unsigned char *)ref_next(&element);
    *byte = (unsigned char)(truth * (any_byte && *byte ? *byte : 1));
  }
  return mask;
}

void set_finite(const tensor *t, double scale) {
  ref_tensor parts = ref_parts(&t->initial);
  ref_cursor part = ref_walk(&parts, &parts.shape);
  double centre = PICK(double, 0.5, 0.5, 0); /* errors pile up where all terms have one sign */
  double spread = one_in(8) ? 0 : 1, constant = spread > 0 ? 0 : 0.6 + 0.4 * uniform();
  for (int64_t left = ref_count(&parts.shape); left > 0; left--)
    ref_store(ref_next(&part), parts.dtype, scale * (constant + spread * uniform() - centre));
}

static void sprinkle_special_values(const tensor *t) {
  tsv_dtype dtype = ref_part_type(t->initial.dtype);
  for (int64_t left = between(1, 6); left > 0; left--) {
    char *at = element_at(t, below(count_of(t)));
    double value = PICK(double, -0.0, -0.0, INFINITY, -INFINITY);
    ref_store(at, dtype, value);
    if (isinf(value) && one_in(2)) *at |= 1; /* a signalling NaN, which only a move keeps */
  }
}

static double subnormal_scale(tsv_dtype dtype) {
  return dtype == TSV_FLOAT16 ? 0x1p-14 : ref_underflow(dtype) / 4;
}

tensor *terms(const char *name, tsv_dtype dtype, ref_shape shape) {
  tensor *t = input(name, dtype, shape);
  int64_t count = count_of(t);
  if (dtype == TSV_BOOL) {
    double density = PICK(double, 0.5, 0.05, 2 / (double)(count + 1));
    ref_cursor element = walk(t);
    for (; count > 0; count--)
      *ref_next(&element) = (char)(uniform() < density);
  } else if (ref_is_float(dtype) && count > 0) {
    /* Long float16 sums would overflow, and subnormals are slow. */
    double scale = count > 50000 ? 1.0 / 16 : one_in(6) ? subnormal_scale(dtype) : 3;
    set_finite(t, scale);
    if (count < 50000 && one_in(20)) set_finite(t, -0.0);
    if (one_in(5)) sprinkle_special_values(t);
  }
  return t;
}

void spoil_masked(const tensor *t, const tensor *mask) {
  ref_cursor element = walk(t), truth = ref_walk(initial(mask), &t->initial.shape);
  for (int64_t left = count_of(t); left > 0; left--) {
    char *at = ref_next(&element);
    if (ref_next_truth(&truth)) ref_store(at, t->initial.dtype, NAN);
  }
}

/* ---- Rows of a softmax ----------------------------------------------------------------------- */

static double lowest_finite(tsv_dtype dtype) {
  switch (dtype) {
  case TSV_FLOAT16: return -65504;
  case TSV_BFLOAT16: return -0x1.fep127;
  case TSV_FLOAT32: return -FLT_MAX;
  default: return -DBL_MAX;
  }
}

/* Ends and beginnings are where tails and first tiles go wrong. */
static int64_t telling_place(int64_t length) {
  return PICK(int64_t, 0, length - 1, below(length), below(length));
}

static void set_slope(double *row, int64_t length, double start, double rise, double noise) {
  for (int64_t j = 0; j < length; j++)
    row[j] = start + rise * (double)j / (double)length + noise * (uniform() - 0.5);
}

/* Leaves one entry, a stretch or a scattering, and sets the rest to `low`. */
static void drop_most(double *row, int64_t length, double low) {
  int64_t kept = telling_place(length), reach = one_in(2) ? 0 : below(length / 2);
  double density = PICK(double, 0, 0, 0.02, 0.5);
  for (int64_t j = 0; j < length; j++)
    if (llabs(j - kept) > reach && uniform() >= density) row[j] = low;
}

static void draw_row(double *row, int64_t length, tsv_dtype dtype) {
  enum { RANDOM, FLAT, PEAKED, SLOPED, SPREAD, MOSTLY_INFINITE, MOSTLY_LOWEST, NOT_FINITE };
  int kind = PICK(int, RANDOM, RANDOM, RANDOM, RANDOM, FLAT, PEAKED, PEAKED, PEAKED, SLOPED, SLOPED,
                  SPREAD, MOSTLY_INFINITE, MOSTLY_INFINITE, MOSTLY_LOWEST, NOT_FINITE);
  double shift = PICK(double, 0, 0, 0, 0, 100, -100, 1e4, -3e4) + uniform();
  double noise = kind == FLAT || (kind == PEAKED && one_in(2)) ? 0 : PICK(double, 0.5, 4, 16);
  if (kind == SPREAD) noise = dtype == TSV_FLOAT64 && length < 5000 ? 900 : 120;
  set_slope(row, length, shift, kind == SLOPED ? PICK(double, 1, 30, -30) : 0, noise);

  /* The rest of a peaked row weighs about as much as its peak, so that its sum matters. */
  if (kind == PEAKED) row[telling_place(length)] += log((double)length) + 8 * uniform() - 2;
  if (kind == MOSTLY_INFINITE) drop_most(row, length, -INFINITY);
  if (kind == MOSTLY_LOWEST) drop_most(row, length, lowest_finite(dtype));
  if (kind == NOT_FINITE) {
    if (one_in(2)) set_slope(row, length, -INFINITY, 0, 0);
    row[telling_place(length)] = PICK(double, -INFINITY, INFINITY, NAN);
  }
}

/* Any shift will do, as the gradient's formula holds for rows that do not sum to one. */
static void normalise(double *row, int64_t length) {
  double max = -INFINITY, log_sum = uniform() * log((double)length);
  for (int64_t j = 0; j < length; j++)
    if (row[j] > max) max = row[j];
  for (int64_t j = 0; j < length; j++)
    row[j] = row[j] - max - log_sum;
}

tensor *softmax_rows(const char *name, tsv_dtype dtype, ref_shape shape, int axis,
                     bool normalised) {
  tensor *t = input(name, dtype, shape);
  int64_t length = shape.rank > 0 ? shape.extents[axis] : 1;
  double *row = ref_allocate(length, sizeof *row);
  ref_cursor element = ref_walk_rows(&t->initial, &shape, axis);
  for (int64_t left = count_of(t); left > 0; left -= length) {
    draw_row(row, length, dtype);
    if (normalised) normalise(row, length);
    for (int64_t j = 0; j < length; j++)
      ref_store(ref_next(&element), dtype, row[j]);
  }
  free(row);
  return t;
}
