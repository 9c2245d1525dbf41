/* Values that have broken other libraries. */
#include "known.h"

/* ---- Values that are not finite -------------------------------------------------------------- */

static void rows_of_minus_infinity(problem *p) {
  ref_shape shape = SHAPE(2, 127 + p->round);
  tensor *x = listed("x", p->dtype, shape, VALUES(-INFINITY)), *out = apart("out", p->dtype, shape);
  expect_listed(out, VALUES(NAN));
  run_log_softmax(x, 1, out);
}

/* Expects a certain first entry, and that log-probability for the second. */
static void expect_pair(tensor *out, long double second) {
  expect_log_prob(out, 0);
  out->expected.ranges[1] = ref_log_prob_range(second, out->initial.dtype);
}

static void no_clamp(problem *p) {
  double low = p->round % 2 ? -100 : -INFINITY;
  tensor *x = listed("x", p->dtype, SHAPE(2), VALUES(isinf(low) ? -1 : 0, low));
  tensor *out = apart("out", p->dtype, SHAPE(2));
  expect_pair(out, low);
  run_log_softmax(x, 0, out);
}

static void attention_mask(problem *p) {
  tensor *x = listed("x", p->dtype, SHAPE(2, 2, 3, 3), VALUES(1));
  tensor *mask = mask_of(SHAPE(2, 2, 1, 3), VALUES(0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1));
  tensor *row = listed("row", p->dtype, SHAPE(3), VALUES(1, 1, -INFINITY));
  tensor *out = apart("out", p->dtype, SHAPE(2, 2, 3, 3));
  ref_copy(initial(row), expected(out));
  run_masked_fill(x, mask, number("value", TSV_FLOAT64, -INFINITY), out);
}

static void masked_outlier(problem *p) {
  tensor *x = listed("x", p->dtype, SHAPE(2), VALUES(36, p->round % 2 ? NAN : 10000));
  tensor *y_grad = listed("y_grad", p->dtype, SHAPE(2), VALUES(1, 0));
  tensor *y = apart("y", p->dtype, SHAPE(2)), *x_grad = apart("x_grad", p->dtype, SHAPE(2));
  tsv_softmax_options options = {.struct_size = sizeof options,
                                 .mask = live(mask_of(SHAPE(2), VALUES(0, 1)))};
  expect_pair(y, -INFINITY);
  expect_log_prob(x_grad, 0);
  while (next_run()) {
    submit(tsv_log_softmax(context(), live(x), 0, &options, live(y)));
    submit(tsv_log_softmax_grad(context(), live(y), live(y_grad), 0, &options, live(x_grad)));
  }
}

/* Each row is -inf but for its first and last entries, which in a long row different threads read.
 */
static void logsumexp_of_infinities(problem *p) {
  static const double rows[][3] = {/* first, last, result */
                                   {-INFINITY, -INFINITY, -INFINITY},
                                   {-INFINITY, 3, 3},
                                   {INFINITY, 3, INFINITY},
                                   {INFINITY, INFINITY, INFINITY},
                                   {-INFINITY, INFINITY, INFINITY},
                                   {INFINITY, NAN, NAN},
                                   {NAN, INFINITY, NAN},
                                   {NAN, -INFINITY, NAN}};
  const int64_t length = LIST(int64_t, 2, 20, 500, 70000)[p->round % 4];
  const int axis = p->round / 4 % 2;
  const ref_shape shape = axis ? SHAPE(LENGTH(rows), length) : SHAPE(length, LENGTH(rows));
  tensor *x = tensor_as("x", p->dtype, shape, DENSE),
         *out = apart("out", p->dtype, SHAPE(LENGTH(rows)));
  set_all(x, -INFINITY);
  double results[LENGTH(rows)];
  for (int i = 0; i < LENGTH(rows); i++) {
    const ref_tensor row = ref_slice(initial(x), 1 - axis, i);
    ref_store(ref_element(&row, 0), p->dtype, rows[i][0]);
    ref_store(ref_element(&row, length - 1), p->dtype, rows[i][1]);
    results[i] = rows[i][2];
  }
  expect_listed(out, results, LENGTH(rows));
  while (next_run())
    submit(tsv_logsumexp(context(), live(x), axis, NULL, live(out)));
}

static void logsumexp_of_nothing(problem *p) {
  tensor *x = apart("x", p->dtype, SHAPE(3, 0)), *out = apart("out", p->dtype, SHAPE(3));
  expect_listed(out, VALUES(-INFINITY));
  while (next_run())
    submit(tsv_logsumexp(context(), live(x), 1, NULL, live(out)));
}

/* In the first row, logsumexp rounds to the maximum, so exp(x - logsumexp) would be 1. */
static void logsumexp_gradients(problem *p) {
  const ref_shape shape = SHAPE(3, 2);
  tensor *x = listed("x", p->dtype, shape, VALUES(1e30, 1e30, -INFINITY, -INFINITY, 1, NAN));
  tensor *y_grad = listed("y_grad", p->dtype, SHAPE(3), VALUES(3, NAN, INFINITY));
  tensor *x_grad = apart("x_grad", p->dtype, shape);
  tsv_softmax_options options = {.struct_size = sizeof options,
                                 .mask = live(mask_of(shape, VALUES(0, 0, 0, 0, 1, 1)))};
  expect_listed(x_grad, VALUES(1.5, 1.5, 0));
  while (next_run())
    submit(tsv_logsumexp_grad(context(), live(x), live(y_grad), 1, &options, live(x_grad)));
}

/* ---- Precision ------------------------------------------------------------------------------- */

static void flat_half_rows(problem *p) {
  p->dtype = p->round % 2 ? TSV_BFLOAT16 : TSV_FLOAT16;
  int64_t width = p->round % 2 ? 512 : 4096;
  tensor *x = listed("x", p->dtype, SHAPE(width), VALUES(0));
  tensor *out = apart("out", p->dtype, SHAPE(width));
  expect_listed(out, VALUES(-log((double)width)));
  run_log_softmax(x, 0, out);
}

/* Each round takes some widths in one run, which spares an accelerator thousands of waits. */
enum { WIDTHS_A_ROUND = 16 };
static void every_width(problem *p) {
  p->dtype = TSV_FLOAT64;
  tensor *x[WIDTHS_A_ROUND], *out[WIDTHS_A_ROUND];
  for (int i = 0; i < WIDTHS_A_ROUND; i++) {
    ref_shape shape = SHAPE(2, p->round * WIDTHS_A_ROUND + i + 1);
    set_all(x[i] = tensor_as("x", p->dtype, shape, DENSE), 0);
    out[i] = tensor_as("out", p->dtype, shape, DENSE);
  }
  for (int i = 0; i < WIDTHS_A_ROUND; i++)
    expect_log_prob(out[i], -logl((long double)ref_row_length(&out[i]->initial.shape)));
  run_only_once();
  while (next_run())
    for (int i = 0; i < WIDTHS_A_ROUND; i++)
      submit(tsv_log_softmax(context(), live(x[i]), 1, NULL, live(out[i])));
}

static void sum_of_half_ones(problem *p) {
  p->dtype = TSV_FLOAT16;
  tensor *out_grad = listed("out_grad", p->dtype, SHAPE(4096), VALUES(1));
  tensor *x_grad = apart("x_grad", p->dtype, SHAPE(1));
  expect_listed(x_grad, VALUES(4096));
  run_expand_grad(out_grad, x_grad);
}

static void add_ones(tsv_dtype dtype, int64_t count) {
  tensor *index = expanded("index", TSV_INT32, SHAPE(count), 0);
  tensor *source = expanded("source", dtype, SHAPE(count), 1);
  tensor *x = listed("x", dtype, SHAPE(1), VALUES(0));
  expect_listed(x, VALUES((double)count));
  run_only_once();
  run_index_add(x, index, source, x);
}

static void twenty_million_ones(problem *p) { add_ones(p->dtype, 20000000); }
static void thousand_half_ones(problem *p) { add_ones(p->dtype = TSV_BFLOAT16, 1000); }

/* ---- Scalars --------------------------------------------------------------------------------- */

static void lowest_half(problem *p) {
  p->dtype = TSV_FLOAT16;
  double lowest = p->round % 2 ? -65504 : -INFINITY;
  tensor *x = counting("x", p->dtype, SHAPE(5)), *mask = mask_of(SHAPE(5), VALUES(1));
  tensor *too_low = number("value", TSV_FLOAT64, -1e9),
         *value = number("value", TSV_FLOAT64, lowest);
  expect_listed(x, VALUES(lowest));
  while (next_run()) {
    refuse(tsv_masked_fill(context(), live(x), live(mask), live(too_low), live(x)),
           TSV_ERROR_OVERFLOW, "-inf or -65504");
    submit(tsv_masked_fill(context(), live(x), live(mask), live(value), live(x)));
  }
}

static void long_integers(problem *p) {
  p->dtype = TSV_INT64;
  tensor *value = scalar("value", TSV_UINT64), *mask = mask_of(SHAPE(5), VALUES(1));
  ref_store_integer(value->scalar, p->dtype, p->round % 2 ? INT64_MAX : (1LL << 53) + 1);
  tensor *filled = apart("filled", p->dtype, SHAPE(5)), *x = apart("x", p->dtype, SHAPE(5));
  ref_copy(initial(value), expected(filled));
  ref_copy(initial(value), expected(x));
  while (next_run()) {
    submit(tsv_fill(context(), live(filled), live(value)));
    submit(tsv_masked_fill(context(), live(x), live(mask), live(value), live(x)));
  }
}

/* ---- Indices and gradients ------------------------------------------------------------------- */

static void ends_of_an_axis(problem *p) {
  int64_t slice = LIST(int64_t, -1, -6, 5)[p->round % 3];
  tensor *x = counting("x", p->dtype, SHAPE(5)), *index = index_of(VALUES((double)slice));
  tensor *out = apart("out", p->dtype, SHAPE(1));
  if (slice == -1) {
    expect_listed(out, VALUES(4));
  } else {
    ref_copy(ref_at_bad_index(p->dtype), expected(out));
    expect_fault(TSV_ERROR_INDEX, slice);
  }
  run_index_select(x, index, out);
}

static void call_after_an_error(problem *p) {
  tensor *x = counting("x", p->dtype, SHAPE(10)), *out = apart("out", p->dtype, SHAPE(1));
  tensor *bad = index_of(VALUES(11)), *good = index_of(VALUES(1));
  expect_listed(out, VALUES(1));
  run_only_once();
  while (next_run()) {
    tsv_status status = tsv_index_select(context(), live(x), live(bad), 0, NULL, live(out));
    refuse(status ? status : tsv_synchronize(context(), arena.device), TSV_ERROR_INDEX, "11");
    submit(tsv_index_select(context(), live(x), live(good), 0, NULL, live(out)));
  }
}

static void short_source(problem *p) {
  tensor *x = counting("x", p->dtype, SHAPE(4, 8)), *mask = mask_of(SHAPE(4, 1), VALUES(1, 0, 1));
  tensor *source = apart("source", p->dtype, SHAPE(2, 8)),
         *out = apart("out", p->dtype, SHAPE(4, 8));
  ref_masked_scatter(initial(x), initial(mask), initial(source), expected(out));
  expect_fault(TSV_ERROR_VALUE, p->round % 2 ? 24 : 16);
  while (next_run())
    submit(tsv_masked_scatter(context(), live(x), live(mask), live(source), NULL, live(out)));
}

static void scatter_gradients(problem *p) {
  tensor *out_grad = listed("out_grad", p->dtype, SHAPE(4), VALUES(1, 2, 3, 4));
  tensor *mask = mask_of(SHAPE(4), VALUES(1, 1, 0, 1));
  tensor *x_grad = apart("x_grad", p->dtype, SHAPE(4));
  tensor *source_grad = apart("source_grad", p->dtype, SHAPE(4));
  expect_listed(x_grad, VALUES(0, 0, 3, 0));
  expect_listed(source_grad, VALUES(1, 2, 4, 0));
  while (next_run())
    submit(tsv_masked_scatter_grad(context(), live(out_grad), live(mask), NULL, live(x_grad),
                                   live(source_grad)));
}

static void gradient_of_one_slice(problem *p) {
  tensor *out_grad = listed("out_grad", p->dtype, SHAPE(2, 1), VALUES(5, 7));
  tensor *index = index_of(VALUES(1)), *source_grad = apart("source_grad", p->dtype, SHAPE(1, 1));
  expect_listed(source_grad, VALUES(7));
  while (next_run())
    submit(tsv_index_add_grad(context(), live(out_grad), live(index), 0, NULL, live(source_grad)));
}

static const regime cases[] = {{"rows-of-minus-infinity", rows_of_minus_infinity, 2, LIGHT},
                               {"no-clamp", no_clamp, 2, LIGHT},
                               {"attention-mask", attention_mask, 2, LIGHT},
                               {"masked-outlier", masked_outlier, 2, LIGHT},
                               {"logsumexp-of-infinities", logsumexp_of_infinities, 8, LIGHT},
                               {"logsumexp-of-nothing", logsumexp_of_nothing, 2, LIGHT},
                               {"logsumexp-gradients", logsumexp_gradients, 2, LIGHT},
                               {"flat-half-rows", flat_half_rows, 2, LIGHT},
                               {"every-width", every_width, 4096 / WIDTHS_A_ROUND, HEAVY},
                               {"sum-of-half-ones", sum_of_half_ones, 2, LIGHT},
                               {"twenty-million-ones", twenty_million_ones, 1, HEAVY},
                               {"thousand-half-ones", thousand_half_ones, 1, LIGHT},
                               {"lowest-half", lowest_half, 2, LIGHT},
                               {"long-integers", long_integers, 2, LIGHT},
                               {"ends-of-an-axis", ends_of_an_axis, 6, LIGHT},
                               {"call-after-an-error", call_after_an_error, 2, LIGHT},
                               {"short-source", short_source, 2, LIGHT},
                               {"scatter-gradients", scatter_gradients, 2, LIGHT},
                               {"gradient-of-one-slice", gradient_of_one_slice, 2, LIGHT},
                               {0}};

const suite known_value_suites[] = {{"known-values", NULL, own_types, cases}, {0}};
