/* Sizes, layouts and overlaps that have broken other libraries. */
#include "known.h"

#include "check/context.h"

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
  tensor *base = counting("base", p->dtype, SHAPE(2, 4));
  /* Stride 0 on an axis of length 1 is no overlap. */
  tensor *out = view_of(base, "out", SHAPE(1, 2, 4), STRIDES(0, 4, 1), 0);
  tensor *raised = view_of(x, "x", SHAPE(1, 2, 4), STRIDES(0, 1, 0), 0);
  expect_listed(out, VALUES(0, 3, 0, 0, 1));
  while (next_run()) {
    refuse(tsv_masked_fill(context(), live(x), live(mask), live(value), live(x)), TSV_ERROR_VALUE,
           "overlap");
    submit(tsv_masked_fill(context(), live(raised), live(mask), live(value), live(out)));
  }
}

static void add_to_expanded(problem *p) {
  tensor *row = listed("row", p->dtype, SHAPE(8), VALUES(0)), *index = index_of(VALUES(0, 1, 0));
  tensor *x = view_of(row, "x", SHAPE(4, 8), STRIDES(0, row->strides[0]), 0);
  tensor *source = listed("source", p->dtype, SHAPE(3, 8), VALUES(1));
  tensor *sums = listed("sums", p->dtype, SHAPE(4, 1), VALUES(2, 1, 0));
  tensor *out = apart("out", p->dtype, SHAPE(4, 8));
  ref_copy(initial(sums), expected(out));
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
  ref_copy(ref_at_bad_index(p->dtype), expected(out));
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
                               {0}};

const suite known_shape_suites[] = {{"known-shapes", NULL, own_types, cases}, {0}};
