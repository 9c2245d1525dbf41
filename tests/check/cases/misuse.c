/* Arguments that every device must refuse with nothing written, and scans and plans that do not
 * belong to the call. */
#include "check/case.h"

static const DLTensor *any(tsv_dtype dtype, ref_shape shape) {
  return live(tensor_as("argument", dtype, shape, DENSE));
}

static void wrong_types(problem *p) {
  ref_shape shape = SHAPE(3, 2);
  const DLTensor *x = any(p->dtype, shape), *out = any(p->dtype, shape);
  const DLTensor *wide = any(TSV_FLOAT64, shape), *whole = any(TSV_INT32, shape);
  const DLTensor *tiny = any(TSV_FLOAT8_E5M2, shape), *mask = any(TSV_BOOL, shape);
  const DLTensor *index = any(TSV_INT64, SHAPE(3)), *short_index = any(TSV_INT16, SHAPE(3));
  const DLTensor *half = any(TSV_FLOAT16, shape), *half_rows = any(TSV_FLOAT16, SHAPE(3));
  const tsv_status wanted = TSV_ERROR_TYPE;
  while (next_run()) {
    refuse(tsv_copy(context(), x, wide), wanted, "float64");
    refuse(tsv_masked_fill(context(), x, whole, x, out), wanted, "mask");
    refuse(tsv_masked_fill(context(), x, mask, wide, out), wanted, "value");
    refuse(tsv_masked_scatter(context(), x, mask, wide, NULL, out), wanted, "source");
    refuse(tsv_index_select(context(), x, short_index, 0, NULL, out), wanted, "int16");
    refuse(tsv_index_add(context(), tiny, index, tiny, 0, NULL, tiny), wanted, "float8");
    refuse(tsv_log_softmax(context(), whole, 0, NULL, whole), wanted, "int32");
    refuse(tsv_log_softmax(context(), x, 0, NULL, wide), wanted, "float64");
    refuse(tsv_softmax(context(), x, 0, NULL, wide), wanted, "float64");
    refuse(tsv_softmax_grad(context(), x, wide, 0, NULL, out), wanted, "y_grad");
    refuse(tsv_logsumexp(context(), half, 1, NULL, half_rows), wanted, "must be float32");
    refuse(tsv_logsumexp_grad(context(), half, half_rows, 1, NULL, half), wanted, "y_grad");
    refuse(tsv_target_log_prob(context(), wide, NULL, NULL, NULL, NULL, out), wanted, "stats");
  }
}

static void wrong_shapes(problem *p) {
  const DLTensor *x = any(p->dtype, SHAPE(3, 2)), *out = any(p->dtype, SHAPE(3, 2));
  const DLTensor *turned = any(p->dtype, SHAPE(2, 3)), *empty = any(p->dtype, SHAPE(0, 2));
  const DLTensor *mask = any(TSV_BOOL, SHAPE(3)), *index = any(TSV_INT64, SHAPE(1));
  const DLTensor *rows = any(p->dtype, SHAPE(3));
  const tsv_status wanted = TSV_ERROR_VALUE;
  while (next_run()) {
    refuse(tsv_copy(context(), x, turned), wanted, "(2, 3)");
    refuse(tsv_expand_grad(context(), x, turned), wanted, "(2, 3)");
    refuse(tsv_masked_fill(context(), x, mask, x, out), wanted, "mask");
    refuse(tsv_masked_select(context(), turned, mask, NULL, out), wanted, "out");
    refuse(tsv_index_add(context(), x, index, empty, 0, NULL, out), wanted, "source");
    refuse(tsv_index_select(context(), x, index, 2, NULL, out), wanted, "axis");
    refuse(tsv_log_softmax(context(), x, -3, NULL, out), wanted, "axis");
    refuse(tsv_log_softmax_grad(context(), x, turned, 0, NULL, out), wanted, "y_grad");
    refuse(tsv_softmax(context(), x, 0, NULL, turned), wanted, "out");
    refuse(tsv_softmax_grad(context(), x, x, 2, NULL, out), wanted, "axis");
    refuse(tsv_logsumexp(context(), x, 1, NULL, out), wanted, "(3, 1)");
    refuse(tsv_logsumexp(context(), x, 0, NULL, rows), wanted, "out");
    refuse(tsv_logsumexp_grad(context(), x, rows, 0, NULL, out), wanted, "y_grad");
    refuse(tsv_logsumexp_grad(context(), x, rows, 1, NULL, turned), wanted, "x_grad");
    refuse(tsv_target_log_prob(context(), x, NULL, NULL, NULL, NULL, out), wanted, "stats");
  }
}

static void overlapping_outputs(problem *p) {
  tensor *base = tensor_as("base", p->dtype, SHAPE(12), DENSE);
  const DLTensor *windows = live(view_of(base, "out", SHAPE(3, 3), LIST(int64_t, 2, 1), 0));
  const DLTensor *first = live(view_of(base, "x_grad", SHAPE(3, 3), LIST(int64_t, 3, 1), 0));
  const DLTensor *second = live(view_of(base, "value_grad", SHAPE(3), LIST(int64_t, 1), 8));
  const DLTensor *x = any(p->dtype, SHAPE(3, 3)), *mask = any(TSV_BOOL, SHAPE(3, 3));
  const tsv_status wanted = TSV_ERROR_VALUE;
  while (next_run()) {
    refuse(tsv_copy(context(), x, windows), wanted, "overlap");
    refuse(tsv_log_softmax(context(), x, 1, NULL, windows), wanted, "overlap");
    refuse(tsv_masked_fill_grad(context(), x, mask, first, second), wanted, "overlap");
    refuse(tsv_masked_scatter_grad(context(), x, mask, NULL, first, second), wanted, "overlap");
    refuse(tsv_target_log_prob(context(), x, NULL, NULL, NULL, second, first), wanted, "overlap");
  }
}

static void unfit_scalars(problem *p) {
  static const struct {
    tsv_dtype dtype;
    double value;
  } unfit[] = {{TSV_FLOAT16, 65520}, {TSV_FLOAT32, 1e39}, {TSV_FLOAT8_E4M3FN, INFINITY},
               {TSV_INT32, NAN},     {TSV_INT32, 0.5},    {TSV_UINT8, -1},
               {TSV_INT8, 128},      {TSV_INT64, 0x1p63}};
  const DLTensor *out = any(unfit[p->round % LENGTH(unfit)].dtype, SHAPE(5));
  const DLTensor *value = live(number("value", TSV_FLOAT64, unfit[p->round % LENGTH(unfit)].value));
  while (next_run())
    refuse(tsv_fill(context(), out, value), TSV_ERROR_OVERFLOW, "value");
}

static void bad_temperatures(problem *p) {
  const DLTensor *logits = any(p->dtype, SHAPE(2, 5)), *entropy = any(p->dtype, SHAPE(2));
  double value = LIST(double, 0, -1, INFINITY, NAN)[p->round % 4];
  tsv_log_prob_options options = {.struct_size = sizeof options,
                                  .temperature = live(number("temperature", TSV_FLOAT64, value))};
  while (next_run())
    refuse(tsv_target_log_prob(context(), logits, NULL, &options, NULL, entropy, NULL),
           TSV_ERROR_VALUE, "temperature");
}

/* ---- Plans and scans ------------------------------------------------------------------------- */

static tensor *plan_for(const tensor *index, int64_t size) {
  int64_t bytes = 0;
  submit(tsv_index_plan_bytes(live(index), size, &bytes));
  return tensor_as("plan", TSV_UINT8, SHAPE(bytes), DENSE);
}

/* A plan is a snapshot: it serves several calls after its index has changed. */
static void overwritten_index(problem *p) {
  tensor *index = listed("index", TSV_INT32, SHAPE(4), VALUES(2, 0, -1, 2));
  tensor *x = counting("x", p->dtype, SHAPE(4)), *plan = plan_for(index, 4);
  tensor *selected = apart("selected", p->dtype, SHAPE(4)),
         *added = apart("added", p->dtype, SHAPE(4));
  tensor *junk = number("junk", TSV_INT32, 99);
  index->role = plan->role = OPAQUE;
  expect_listed(selected, VALUES(2, 0, 3, 2));
  expect_listed(added, VALUES(0, 1, 6, 6));
  while (next_run()) {
    submit(tsv_index_plan(context(), live(index), 4, NULL, live(plan)));
    submit(tsv_fill(context(), live(index), live(junk)));
    submit(tsv_index_select(context(), live(x), live(plan), 0, NULL, live(selected)));
    submit(tsv_index_add(context(), live(x), live(plan), live(selected), 0, NULL, live(added)));
  }
}

/* A plan of another count, of another size, or of random bytes has only bad indices. */
static void wrong_plan(problem *p) {
  enum { OTHER_COUNT, OTHER_SIZE, NEVER_MADE };
  int mistake = p->round % 3;
  int64_t count = edge_length(2, 3000), size = edge_length(2, 3000), width = edge_length(1, 40);
  int64_t planned_size = size + (mistake == OTHER_SIZE);
  tensor *index = listed("index", TSV_INT64, SHAPE(count + (mistake == OTHER_COUNT)), VALUES(1));
  tensor *x = counting("x", p->dtype, SHAPE(size, width)), *plan = plan_for(index, planned_size);
  tensor *slices = counting("slices", p->dtype, SHAPE(count, width));
  tensor *out = apart("out", p->dtype, SHAPE(size, width));
  plan->role = OPAQUE;
  bool adds = p->round % 2;
  ref_copy(adds ? initial(x) : ref_at_bad_index(p->dtype), expected(adds ? out : slices));
  expect_fault_with(TSV_ERROR_VALUE, "plan");
  while (next_run()) {
    if (mistake != NEVER_MADE)
      submit(tsv_index_plan(context(), live(index), planned_size, NULL, live(plan)));
    submit(adds ? tsv_index_add(context(), live(x), live(plan), live(slices), 0, NULL, live(out))
                : tsv_index_select(context(), live(x), live(plan), 0, NULL, live(slices)));
  }
}

/* The results are anyone's guess, but nothing else may be touched. */
static void junk_scan(problem *p) {
  p->shape = shape_of_rank(2, edge_length(10, 100000));
  tensor *mask = random_mask(one_in(2) ? p->shape : narrower(p->shape));
  tensor *x = tensor_as("x", p->dtype, p->shape, DENSE);
  tensor *packed = tensor_as("packed", p->dtype, SHAPE(below(count_of(x))), DENSE);
  int64_t bytes = 0;
  submit(tsv_mask_scan_bytes(live(mask), &bytes));
  tsv_selection_options options = {
      .struct_size = sizeof options, .scan = any(TSV_UINT8, SHAPE(bytes)), .padded = p->round % 2};
  (options.padded ? x : packed)->role = OPAQUE;
  while (next_run())
    submit(options.padded
               ? tsv_masked_select_grad(context(), live(packed), live(mask), &options, live(x))
               : tsv_masked_select_padded(context(), live(x), live(mask), NULL, &options,
                                          live(packed), NULL));
}

static const regime cases[] = {{"types", wrong_types, 1, LIGHT},
                               {"shapes", wrong_shapes, 1, LIGHT},
                               {"overlapping-outputs", overlapping_outputs, 1, LIGHT},
                               {"scalars", unfit_scalars, 8, LIGHT},
                               {"temperatures", bad_temperatures, 4, LIGHT},
                               {"overwritten-index", overwritten_index, 4, LIGHT},
                               {"wrong-plan", wrong_plan, 24, LIGHT},
                               {"junk-scan", junk_scan, 24, LIGHT},
                               {0}};

const suite misuse_suites[] = {{"misuse", NULL, own_types, cases}, {0}};
