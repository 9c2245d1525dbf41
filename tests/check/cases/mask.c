/* The masked operations and their gradients. `reduced` is the mask's shape. */
#include "check/case.h"

#include <inttypes.h>

/* ---- Operands -------------------------------------------------------------------------------- */

/* A shape for x, which with the mask's broadcasts to the whole. */
static ref_shape x_shape(const problem *p, int64_t broadcast_odds) {
  ref_shape shape = p->shape;
  if (!one_in(broadcast_odds)) return shape;
  int added = shape.rank - p->reduced.rank;
  for (int axis = added; axis < shape.rank; axis++)
    if (p->reduced.extents[axis - added] == shape.extents[axis] && one_in(2))
      shape.extents[axis] = 1;
  while (added == 0 && shape.rank > 0 && shape.extents[0] == 1 && one_in(2))
    shape = ref_without_axis(shape, 0);
  return shape;
}

static ref_shape value_shape(const problem *p) {
  switch (below(4)) {
  case 0: return NO_AXES;
  case 1: return p->shape.rank > 0 ? SHAPE(ref_row_length(&p->shape)) : NO_AXES;
  case 2: return p->shape;
  default: return narrower(p->shape);
  }
}

typedef struct selection {
  tensor *mask, *scan;
  int64_t count;
  tsv_selection_options options;
} selection;

static selection draw_selection(const problem *p) {
  tensor *mask = random_mask(p->reduced);
  selection s = {.mask = mask,
                 .count = ref_masked_count(initial(mask), &p->shape),
                 .options = {.struct_size = sizeof s.options}};
  note("the mask selects %" PRId64, s.count);
  return s;
}

/* After the outputs, so that none of them lies across it. */
static void maybe_add_scan(selection *s) {
  if (!one_in(3)) return;
  int64_t bytes = 0;
  submit(tsv_mask_scan_bytes(live(s->mask), &bytes));
  s->scan = tensor_as("scan", TSV_UINT8, SHAPE(bytes), one_in(2) ? BARELY_16 : DENSE);
  s->scan->role = OPAQUE;
  s->options.scan = live(s->scan);
}

static const tsv_selection_options *options_of(const selection *s) {
  return s->scan || s->options.padded ? &s->options : NULL;
}

static bool count_selection(const selection *s, const tensor *x) {
  int64_t count = -1;
  tsv_selection_options options = {.struct_size = sizeof options, .scan = live(s->scan)};
  if (!submit(tsv_masked_count(context(), live(x), live(s->mask), &options, &count))) return false;
  if (count != s->count) fail("masked_count gives %" PRId64 ", not %" PRId64, count, s->count);
  return true;
}

/* Begins the next run by writing the scan, if there is one. */
static bool next_scanned_run(const selection *s, const tensor *x) {
  while (next_run())
    if (!s->scan || count_selection(s, x)) return true;
  return false;
}

static int64_t shorter_than(int64_t count) { return PICK(int64_t, count - 1, below(count), 0); }
static int64_t longer_than(int64_t count) { return count + edge_length(1, count + 40); }

static int64_t other_length(int64_t count) {
  return count > 0 && one_in(2) ? shorter_than(count) : longer_than(count);
}

static int64_t padded_length(int64_t count) { return one_in(5) ? count : other_length(count); }

/* The length of a packed tensor that must equal the count. */
static int64_t exact_length(const problem *p, int64_t count) {
  if (!p->faulty) return count;
  expect_fault(TSV_ERROR_VALUE, count);
  return other_length(count);
}

/* The shape of a source, which must have at least `count` elements. */
static ref_shape source_shape(const problem *p, int64_t count) {
  if (p->faulty && count > 0) {
    expect_fault(TSV_ERROR_VALUE, count);
    return SHAPE(shorter_than(count));
  }
  int64_t row = edge_length(1, 100);
  switch (below(6)) {
  case 0: return p->shape;
  case 1: return SHAPE(groups_in(count, row), row);
  case 2: return SHAPE(longer_than(count));
  default: return SHAPE(count);
  }
}

/* ---- Operations ------------------------------------------------------------------------------ */

static void check_masked_fill(const problem *p) {
  tensor *x = input("x", p->dtype, x_shape(p, 6)), *mask = random_mask(p->reduced);
  tensor *value =
      one_in(2) ? random_scalar("value", p->dtype) : input("value", p->dtype, value_shape(p));
  tensor *out = output_or(one_in(6) && !value->is_scalar ? value : x, "out", p->dtype, p->shape);
  ref_masked_fill(initial(x), initial(mask), initial(value), expected(out));
  while (next_run())
    submit(tsv_masked_fill(context(), live(x), live(mask), live(value), live(out)));
}

/* Which of two optional gradients are asked for. */
enum { FIRST = 1, SECOND = 2 };
static int draw_gradients(void) { return PICK(int, FIRST, SECOND, FIRST | SECOND, FIRST | SECOND); }

static void check_masked_fill_grad(const problem *p) {
  tensor *out_grad = terms("out_grad", p->dtype, p->shape), *mask = random_mask(p->reduced);
  int asked = draw_gradients();
  if (asked == FIRST && ref_is_float(p->dtype) && ref_part_type(p->dtype) == p->dtype)
    spoil_masked(out_grad, mask);
  tensor *x_grad = asked & FIRST ? output_or(out_grad, "x_grad", p->dtype, x_shape(p, 3)) : NULL;
  tensor *value_grad = asked & SECOND ? output("value_grad", p->dtype, value_shape(p)) : NULL;
  if (x_grad) ref_sum_down(initial(out_grad), initial(mask), false, expected(x_grad));
  if (value_grad) ref_sum_down(initial(out_grad), initial(mask), true, expected(value_grad));
  while (next_run())
    submit(tsv_masked_fill_grad(context(), live(out_grad), live(mask), live(x_grad),
                                live(value_grad)));
}

/* Both gradients from one pass, with the full one streamed from the middle of a cache line. */
static void check_streamed_fill_grads(const problem *p) {
  const int64_t length = edge_length(256, 8192);
  const ref_shape shape = SHAPE(groups_in(streamed_elements(p->dtype), length), length);
  tensor *out_grad = tensor_as("out_grad", p->dtype, shape, DENSE);
  tensor *mask = tensor_as("mask", TSV_UINT8, SHAPE(length), DENSE);
  tensor *x_grad = tensor_as("x_grad", p->dtype, shape, SHIFTED);
  tensor *value_grad = apart("value_grad", p->dtype, NO_AXES);
  set_finite(out_grad, 1);
  for (int64_t column = 0; column < length; column++)
    *element_at(mask, column) &= 1;
  ref_sum_down(initial(out_grad), initial(mask), false, expected(x_grad));
  ref_sum_down(initial(out_grad), initial(mask), true, expected(value_grad));
  while (next_run())
    submit(tsv_masked_fill_grad(context(), live(out_grad), live(mask), live(x_grad),
                                live(value_grad)));
}

static void check_masked_count(const problem *p) {
  tensor *x = tensor_as("x", p->dtype, x_shape(p, 3), REPEATED);
  selection s = draw_selection(p);
  maybe_add_scan(&s);
  while (next_run())
    count_selection(&s, x);
}

static void check_masked_select(const problem *p) {
  tensor *x = input("x", p->dtype, x_shape(p, 6));
  selection s = draw_selection(p);
  int64_t length = exact_length(p, s.count);
  tensor *out = output("out", p->dtype, SHAPE(length));
  maybe_add_scan(&s);
  ref_masked_select(initial(x), initial(s.mask), ref_unknown(p->dtype), expected(out));
  while (next_scanned_run(&s, x))
    submit(tsv_masked_select(context(), live(x), live(s.mask), options_of(&s), live(out)));
}

static void check_masked_select_padded(const problem *p) {
  tensor *x = input("x", p->dtype, x_shape(p, 6));
  selection s = draw_selection(p);
  tensor *fill_value = one_in(4) ? NULL : random_scalar("fill_value", p->dtype);
  tensor *out = output("out", p->dtype, SHAPE(padded_length(s.count)));
  tensor *count = one_in(4) ? NULL : output("count", TSV_INT64, NO_AXES);
  maybe_add_scan(&s);
  ref_masked_select(initial(x), initial(s.mask), initial(fill_value), expected(out));
  if (count) ref_store_integer(expected(count)->exact.data, TSV_INT64, s.count);
  while (next_scanned_run(&s, x))
    submit(tsv_masked_select_padded(context(), live(x), live(s.mask), live(fill_value),
                                    options_of(&s), live(out), live(count)));
}

static void check_masked_select_grad(const problem *p) {
  selection s = draw_selection(p);
  s.options.padded = !p->faulty && one_in(3);
  note("padded = %d", s.options.padded);
  int64_t length = s.options.padded ? padded_length(s.count) : exact_length(p, s.count);
  tensor *out_grad = terms("out_grad", p->dtype, SHAPE(length));
  tensor *x_grad = output("x_grad", p->dtype, x_shape(p, 5));
  maybe_add_scan(&s);
  ref_masked_select_grad(initial(out_grad), initial(s.mask), expected(x_grad));
  while (next_scanned_run(&s, x_grad))
    submit(tsv_masked_select_grad(context(), live(out_grad), live(s.mask), options_of(&s),
                                  live(x_grad)));
}

static void check_masked_scatter(const problem *p) {
  tensor *x = input("x", p->dtype, x_shape(p, 6));
  selection s = draw_selection(p);
  tensor *source = input("source", p->dtype, source_shape(p, s.count));
  tensor *out = output_or(one_in(6) ? source : x, "out", p->dtype, p->shape);
  maybe_add_scan(&s);
  ref_masked_scatter(initial(x), initial(s.mask), initial(source), expected(out));
  while (next_scanned_run(&s, x))
    submit(tsv_masked_scatter(context(), live(x), live(s.mask), live(source), options_of(&s),
                              live(out)));
}

static void check_masked_scatter_grad(const problem *p) {
  tensor *out_grad = terms("out_grad", p->dtype, p->shape);
  selection s = draw_selection(p);
  int asked = draw_gradients() | (p->faulty ? SECOND : 0);
  tensor *x_grad = asked & FIRST ? output_or(out_grad, "x_grad", p->dtype, x_shape(p, 4)) : NULL;
  tensor *source_grad =
      asked & SECOND ? output("source_grad", p->dtype, source_shape(p, s.count)) : NULL;
  maybe_add_scan(&s);
  if (x_grad) ref_sum_down(initial(out_grad), initial(s.mask), false, expected(x_grad));
  if (source_grad)
    ref_masked_select(initial(out_grad), initial(s.mask), NULL, expected(source_grad));
  while (next_scanned_run(&s, out_grad))
    submit(tsv_masked_scatter_grad(context(), live(out_grad), live(s.mask), options_of(&s),
                                   live(x_grad), live(source_grad)));
}

/* ---- Regimes --------------------------------------------------------------------------------- */

static void small(problem *p) {
  p->shape = any_shape(3000);
  p->reduced = one_in(3) ? p->shape : narrower(p->shape);
}

static void lengths(problem *p) {
  int64_t length = swept_length(p->round), rows = between(2, 9);
  p->shape = one_in(2) ? SHAPE(length) : SHAPE(rows, length);
  p->reduced = p->shape.rank == 1 ? p->shape : one_in(2) ? SHAPE(rows, 1) : SHAPE(length);
}

static void elements(problem *p) {
  p->shape = p->reduced = shape_of_rank((int)between(1, 2), graded_length(p, 4000, 3000000));
}

static void rows(problem *p) {
  int64_t length = graded_length(p, 2, 20000);
  p->shape = SHAPE(1 + groups_in(edge_length(10000, 600000), length), length);
  p->reduced = SHAPE(p->shape.extents[0], 1);
}

static void broadcast(problem *p) {
  p->shape = shape_of_rank((int)between(2, 5), graded_length(p, 5000, 1000000));
  p->reduced = p->shape;
  p->reduced.extents[below(p->shape.rank - 1)] = 1;
  if (one_in(2)) p->reduced = narrower(p->reduced);
}

static void planes(problem *p) {
  p->shape = shape_of_rank((int)between(2, 3), graded_length(p, 1000, 200000));
  p->reduced = one_in(2) ? p->shape : narrower(p->shape);
}

static void streamed(problem *p) {
  int64_t length = edge_length(256, 8192);
  p->shape = SHAPE(groups_in(streamed_elements(p->dtype), length), length);
  p->reduced = p->shape;
  if (ref_width(p->dtype) < 4 || one_in(3)) p->reduced.extents[below(2)] = 1;
}

/* On a GPU, long enough for a warp to take several stretches, and for several blocks of counts. */
static void long_mask(problem *p) { p->shape = p->reduced = SHAPE(between(34000000, 35000000)); }

static void bad_count(problem *p) {
  p->shape = any_shape(p->round % 4 ? 3000 : 300000);
  p->reduced = one_in(2) ? p->shape : narrower(p->shape);
  p->faulty = true;
}

static const regime fills[] = {
    {"small", small, 60, LIGHT},         {"lengths", lengths, STEPS_TO_4096, LIGHT},
    {"elements", elements, 6, HEAVY},    {"rows", rows, 8, HEAVY},
    {"broadcast", broadcast, 8, HEAVY},  {"streamed", streamed, 1, HEAVY},
    {"stretched", planes, 6, STRETCHED}, {0}};

static const regime selections[] = {{"small", small, 50, LIGHT},
                                    {"lengths", lengths, STEPS_TO_4096, LIGHT},
                                    {"bad-count", bad_count, 8, LIGHT},
                                    {"elements", elements, 8, HEAVY},
                                    {"rows", rows, 8, HEAVY},
                                    {"broadcast", broadcast, 6, HEAVY},
                                    {"streamed", streamed, 1, HEAVY},
                                    {"stretched", planes, 6, STRETCHED},
                                    {0}};

/* For the operations whose kernels others have been through. */
static const regime few[] = {{"small", small, 30, LIGHT},
                             {"elements", elements, 3, HEAVY},
                             {"rows", rows, 3, HEAVY},
                             {"broadcast", broadcast, 2, HEAVY},
                             {0}};

static const regime few_selections[] = {
    {"small", small, 30, LIGHT},        {"bad-count", bad_count, 8, LIGHT},
    {"elements", elements, 3, HEAVY},   {"rows", rows, 3, HEAVY},
    {"broadcast", broadcast, 2, HEAVY}, {0}};

static const regime streamed_grads[] = {{"streamed-both", NULL, 2, HEAVY}, {0}};
static const regime long_masks[] = {{"long", long_mask, 2, HEAVY}, {0}};
static const type_kind only_bytes[] = {{"1-byte", {TSV_UINT8}}, {0}};

const suite mask_suites[] = {
    {"masked_fill", check_masked_fill, moved_types, fills},
    {"masked_fill_grad", check_masked_fill_grad, added_types, fills},
    {"masked_fill_grad", check_streamed_fill_grads, only_float32, streamed_grads},
    {"masked_count", check_masked_count, only_float32, few},
    {"masked_select", check_masked_select, moved_types, selections},
    {"masked_select", check_masked_select, only_bytes, long_masks},
    {"masked_select_padded", check_masked_select_padded, moved_types, few},
    {"masked_select_grad", check_masked_select_grad, added_types, few_selections},
    {"masked_scatter", check_masked_scatter, moved_types, selections},
    {"masked_scatter_grad", check_masked_scatter_grad, added_types, few_selections},
    {0}};
