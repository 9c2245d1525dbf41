/* Inputs that have broken other libraries, with their results written out. */
#include "check/case.h"
#include "check/context.h"

#define STRIDES(...) LIST(int64_t, __VA_ARGS__)

static tensor *mask_of(ref_shape shape, const double *values, int count) {
  return listed("mask", TSV_BOOL, shape, values, count);
}

static tensor *index_of(const double *values, int count) {
  return listed("index", PICK(tsv_dtype, TSV_INT32, TSV_INT64), SHAPE(count), values, count);
}

/* `value` seen in every place of `shape`. */
static tensor *expanded(const char *name, tsv_dtype dtype, ref_shape shape, double value) {
  return view_of(listed(name, dtype, NO_AXES, VALUES(value)), name, shape, STRIDES(0, 0), 0);
}

static void run_copy(const tensor *source, const tensor *out) {
  while (next_run())
    submit(tsv_copy(context(), live(source), live(out)));
}

static void run_expand_grad(const tensor *out_grad, const tensor *x_grad) {
  while (next_run())
    submit(tsv_expand_grad(context(), live(out_grad), live(x_grad)));
}

static void run_masked_fill(const tensor *x, const tensor *mask, const tensor *value,
                            const tensor *out) {
  while (next_run())
    submit(tsv_masked_fill(context(), live(x), live(mask), live(value), live(out)));
}

static void run_masked_select(const tensor *x, const tensor *mask, const tensor *out) {
  while (next_run())
    submit(tsv_masked_select(context(), live(x), live(mask), NULL, live(out)));
}

static void run_index_select(const tensor *x, const tensor *index, const tensor *out) {
  while (next_run())
    submit(tsv_index_select(context(), live(x), live(index), 0, NULL, live(out)));
}

static void run_index_add(const tensor *x, const tensor *index, const tensor *source,
                          const tensor *out) {
  while (next_run())
    submit(tsv_index_add(context(), live(x), live(index), live(source), 0, NULL, live(out)));
}

static void run_log_softmax(const tensor *x, int axis, const tensor *out) {
  while (next_run())
    submit(tsv_log_softmax(context(), live(x), axis, NULL, live(out)));
}

/* ---- Sizes ----------------------------------------------------------------------------------- */

static void broadcast_selection(problem *p) {
  enum { ROWS = 1 << 20, COLUMNS = 2049 };
  p->dtype = TSV_INT32;
  tensor *x = counting("x", p->dtype, SHAPE(ROWS, 1)),
         *mask = mask_of(SHAPE(1, COLUMNS), VALUES(0));
  *element_at(mask, COLUMNS - 1) = true;
  tensor *out = apart("out", p->dtype, SHAPE(ROWS));
  ref_tensor column = ref_slice(initial(x), 1, 0);
  ref_copy(&column, expected(out));
  run_only_once();
  run_masked_select(x, mask, out);
  if (scratch_used.bytes > ROWS) fail("the scratch grows with the broadcast size");
}

static void tall_gradient(problem *p) {
  tensor *index = index_of(VALUES(0, 65535, 69999, 69999));
  tensor *out_grad = listed("out_grad", p->dtype, SHAPE(4, 1), VALUES(1));
  tensor *x_grad = apart("x_grad", p->dtype, SHAPE(70000, 1));
  static const double rows[70000] = {[0] = 1, [65535] = 1, [69999] = 2};
  expect_listed(x_grad, rows, LENGTH(rows));
  while (next_run())
    submit(tsv_index_select_grad(context(), live(out_grad), live(index), 0, NULL, live(x_grad)));
}

/* ---- Layouts --------------------------------------------------------------------------------- */

static void transposed_selection(problem *p) {
  tensor *x = view_of(counting("base", p->dtype, SHAPE(2, 3)), "x", SHAPE(3, 2), STRIDES(1, 3), 0);
  tensor *mask = mask_of(SHAPE(2), VALUES(1)), *out = apart("out", p->dtype, SHAPE(6));
  expect_listed(out, VALUES(0, 3, 1, 4, 2, 5));
  run_masked_select(x, mask, out);
}

static void softmax_into_columns(problem *p) {
  tensor *x = listed("x", p->dtype, SHAPE(2, 3), VALUES(0));
  tensor *out =
      view_of(counting("base", p->dtype, SHAPE(2, 6)), "out", SHAPE(2, 3), STRIDES(6, 2), 0);
  expect_log_prob(out, -logl(2));
  run_log_softmax(x, 0, out);
}

static void softmax_of_columns(problem *p) {
  tensor *base = counting("base", p->dtype, SHAPE(4, 4)),
         *out = apart("out", p->dtype, SHAPE(4, 2));
  set_all(base, 0);
  expect_log_prob(out, -logl(2));
  run_log_softmax(view_of(base, "x", SHAPE(4, 2), STRIDES(4, 1), 0), 1, out);
}

static void transposed_table(problem *p) {
  tensor *base = counting("base", p->dtype, SHAPE(17, 40)), *index = index_of(VALUES(39, 0));
  tensor *out = apart("out", p->dtype, SHAPE(2, 17));
  double rows[2 * 17];
  for (int i = 0; i < LENGTH(rows); i++)
    rows[i] = i < 17 ? 39 + 40 * i : 40 * (i - 17);
  expect_listed(out, rows, LENGTH(rows));
  run_index_select(view_of(base, "x", SHAPE(40, 17), STRIDES(1, 40), 0), index, out);
}

static void copy_into_column(problem *p) {
  tensor *source = listed("source", p->dtype, SHAPE(4, 1), VALUES(1, 2, 3, 4));
  tensor *out =
      view_of(counting("base", p->dtype, SHAPE(4, 8)), "out", SHAPE(4, 1), STRIDES(8, 1), 0);
  expect_listed(out, VALUES(1, 2, 3, 4));
  run_copy(source, out);
}

static void reversed_rows(problem *p) {
  p->dtype = TSV_FLOAT64;
  tensor *x = counting("x", p->dtype, SHAPE(10, 6)), *mask = mask_of(SHAPE(10, 6), VALUES(1));
  tensor *out =
      view_of(counting("base", p->dtype, SHAPE(10, 6)), "out", SHAPE(10, 6), STRIDES(-6, 1), 54);
  expect_listed(out, VALUES(-1));
  run_masked_fill(x, mask, number("value", TSV_INT64, -1), out);
}

/* ---- Overlap --------------------------------------------------------------------------------- */

static void shifted_copy(problem *p) {
  tensor *base = counting("base", p->dtype, SHAPE(512, 10, 140));
  tensor *source = view_of(base, "source", SHAPE(512, 9, 140), base->strides, 0);
  tensor *out = view_of(base, "out", SHAPE(512, 9, 140), base->strides, 140);
  ref_copy(initial(source), expected(out));
  run_copy(source, out);
}

static void fill_of_expanded(problem *p) {
  p->dtype = TSV_INT64;
  tensor *x = view_of(counting("base", p->dtype, SHAPE(2, 1)), "x", SHAPE(2, 4), STRIDES(1, 0), 0);
  tensor *mask = mask_of(SHAPE(2, 4), VALUES(0, 1, 0)), *value = number("value", p->dtype, 3);
  tensor *out =
      view_of(counting("base", p->dtype, SHAPE(2, 4)), "out", SHAPE(1, 2, 4), STRIDES(0, 4, 1), 0);
  tensor *raised = view_of(x, "x", SHAPE(1, 2, 4), STRIDES(0, 1, 0), 0);
  expect_listed(out, VALUES(0, 3, 0, 0, 1));
  while (next_run()) {
    refuse(tsv_masked_fill(context(), live(x), live(mask), live(value), live(x)), TSV_ERROR_VALUE,
           "overlap");
    submit(tsv_masked_fill(context(), live(raised), live(mask), live(value), live(out)));
  }
}

static void add_to_expanded(problem *p) {
  tensor *x = expanded("x", p->dtype, SHAPE(4, 2), 0), *index = index_of(VALUES(0, 1, 0));
  tensor *source = listed("source", p->dtype, SHAPE(3, 2), VALUES(1));
  tensor *out = apart("out", p->dtype, SHAPE(4, 2));
  expect_listed(out, VALUES(2, 2, 1, 1, 0));
  run_index_add(x, index, source, out);
}

static void add_to_own_source(problem *p) {
  tensor *x = listed("x", p->dtype, SHAPE(4), VALUES(1, 10, 100, 1000));
  tensor *index = index_of(VALUES(1, 2, 3, 0));
  expect_listed(x, VALUES(1001, 11, 110, 1100));
  run_index_add(x, index, x, x);
}

static void add_to_own_index(problem *p) {
  p->dtype = TSV_INT64;
  tensor *x = listed("x", p->dtype, SHAPE(4), VALUES(1, 2, 3, 0));
  tensor *source = listed("source", p->dtype, SHAPE(4), VALUES(10, 20, 30, 40));
  expect_listed(x, VALUES(41, 12, 23, 30));
  run_index_add(x, x, source, x);
}

static void fill_own_mask(problem *p) {
  p->dtype = TSV_UINT8;
  tensor *x = counting("x", p->dtype, SHAPE(200));
  tensor *mask = view_of(x, "mask", SHAPE(200), STRIDES(-1), 199),
         *value = scalar("value", p->dtype);
  ref_masked_fill(initial(x), initial(mask), initial(value), expected(x));
  run_masked_fill(x, mask, value, x);
}

static void fill_of_windows(problem *p) {
  tensor *base = counting("base", p->dtype, SHAPE(40000));
  tensor *out = view_of(base, "out", SHAPE(300, 300), STRIDES(100, 1), 7);
  tensor *value = number("value", p->dtype, 5);
  expect_listed(out, VALUES(5));
  while (next_run())
    submit(tsv_fill(context(), live(out), live(value)));
}

/* ---- Empty tensors --------------------------------------------------------------------------- */

static void select_from_nothing(problem *p) {
  tensor *x = apart("x", p->dtype, SHAPE(0, 4)), *index = index_of(VALUES(0, 1));
  tensor *out = apart("out", p->dtype, SHAPE(2, 4));
  expect_listed(out, VALUES(0));
  expect_fault(TSV_ERROR_INDEX, 0);
  run_index_select(x, index, out);
}

static void select_empty_slices(problem *p) {
  double slice = p->round % 2 ? 3 : 1;
  tensor *x = apart("x", p->dtype, SHAPE(3, 0, 3)), *index = index_of(VALUES(1, 1, slice, 1, 1));
  if (slice == 3) expect_fault(TSV_ERROR_INDEX, 3);
  run_index_select(x, index, apart("out", p->dtype, SHAPE(5, 0, 3)));
}

static void fill_under_empty_mask(problem *p) {
  tensor *x = apart("x", p->dtype, SHAPE(2, 1, 3)), *mask = apart("mask", TSV_BOOL, SHAPE(2, 0, 3));
  tensor *value = apart("value", p->dtype, NO_AXES), *out = apart("out", p->dtype, SHAPE(2, 0, 3));
  tensor *x_grad = apart("x_grad", p->dtype, SHAPE(2, 1, 3));
  tensor *value_grad = apart("value_grad", p->dtype, NO_AXES);
  expect_listed(x_grad, VALUES(0));
  expect_listed(value_grad, VALUES(0));
  while (next_run()) {
    submit(tsv_masked_fill(context(), live(x), live(mask), live(value), live(out)));
    submit(tsv_masked_fill_grad(context(), live(out), live(mask), live(x_grad), live(value_grad)));
  }
}

static void sum_of_nothing(problem *p) {
  tensor *out_grad = apart("out_grad", p->dtype, SHAPE(3, 0));
  tensor *x_grad = apart("x_grad", p->dtype, SHAPE(3, 1));
  expect_listed(x_grad, VALUES(0));
  run_expand_grad(out_grad, x_grad);
}

static void gradient_of_no_selection(problem *p) {
  tensor *out_grad = apart("out_grad", p->dtype, SHAPE(0)), *mask = mask_of(SHAPE(5, 7), VALUES(0));
  tensor *x_grad = listed("x_grad", p->dtype, SHAPE(5, 7), VALUES(NAN));
  expect_listed(x_grad, VALUES(0));
  while (next_run())
    submit(tsv_masked_select_grad(context(), live(out_grad), live(mask), NULL, live(x_grad)));
}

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
  tensor *x = listed("x", p->dtype, SHAPE(2), VALUES(-1, low - 1));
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
  expect_listed(out, VALUES(slice == -1 ? 4 : 0));
  if (slice != -1) expect_fault(TSV_ERROR_INDEX, slice);
  run_index_select(x, index, out);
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

static const regime cases[] = {{"broadcast-selection", broadcast_selection, 1, HEAVY},
                               {"tall-gradient", tall_gradient, 2, LIGHT},
                               {"transposed-selection", transposed_selection, 2, LIGHT},
                               {"softmax-into-columns", softmax_into_columns, 2, LIGHT},
                               {"softmax-of-columns", softmax_of_columns, 2, LIGHT},
                               {"transposed-table", transposed_table, 2, LIGHT},
                               {"copy-into-column", copy_into_column, 2, LIGHT},
                               {"reversed-rows", reversed_rows, 2, LIGHT},
                               {"shifted-copy", shifted_copy, 1, HEAVY},
                               {"fill-of-expanded", fill_of_expanded, 2, LIGHT},
                               {"add-to-expanded", add_to_expanded, 2, LIGHT},
                               {"add-to-own-source", add_to_own_source, 2, LIGHT},
                               {"add-to-own-index", add_to_own_index, 2, LIGHT},
                               {"fill-own-mask", fill_own_mask, 1, LIGHT},
                               {"fill-of-windows", fill_of_windows, 1, LIGHT},
                               {"select-from-nothing", select_from_nothing, 2, LIGHT},
                               {"select-empty-slices", select_empty_slices, 2, LIGHT},
                               {"fill-under-empty-mask", fill_under_empty_mask, 2, LIGHT},
                               {"sum-of-nothing", sum_of_nothing, 2, LIGHT},
                               {"gradient-of-no-selection", gradient_of_no_selection, 2, LIGHT},
                               {"rows-of-minus-infinity", rows_of_minus_infinity, 2, LIGHT},
                               {"no-clamp", no_clamp, 2, LIGHT},
                               {"attention-mask", attention_mask, 2, LIGHT},
                               {"masked-outlier", masked_outlier, 2, LIGHT},
                               {"flat-half-rows", flat_half_rows, 2, LIGHT},
                               {"every-width", every_width, 4096 / WIDTHS_A_ROUND, HEAVY},
                               {"sum-of-half-ones", sum_of_half_ones, 2, LIGHT},
                               {"twenty-million-ones", twenty_million_ones, 1, HEAVY},
                               {"thousand-half-ones", thousand_half_ones, 1, LIGHT},
                               {"lowest-half", lowest_half, 2, LIGHT},
                               {"long-integers", long_integers, 2, LIGHT},
                               {"ends-of-an-axis", ends_of_an_axis, 6, LIGHT},
                               {"short-source", short_source, 2, LIGHT},
                               {"scatter-gradients", scatter_gradients, 2, LIGHT},
                               {"gradient-of-one-slice", gradient_of_one_slice, 2, LIGHT},
                               {0}};

const suite known_suites[] = {{"known", NULL, own_types, cases}, {0}};
