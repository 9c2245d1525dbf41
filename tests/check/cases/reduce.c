/* aggregate, index_dot, the softmaxes by index, their gradients, and plans from offsets. */
#include "indices.h"

/* ---- Operands -------------------------------------------------------------------------------- */

/* An index, and the plan that may stand in for it. */
typedef struct side {
  tensor *index, *plan;
  int64_t size;
} side;

typedef struct graph {
  side to, from; /* `from` may have no index */
  int64_t count;
  tsv_negative negative;
  int axis; /* as passed */
} graph;

/* A regime that sets `pattern` is after one way through a kernel, and gets no random variants. */
static bool is_fixed(const problem *p) { return p->pattern != ANY; }

static ref_shape with_extent(ref_shape shape, int axis, int64_t extent) {
  shape.extents[axis] = extent;
  return shape;
}

static side draw_side(const char *name, const graph *g, int64_t size, pattern kind) {
  tensor *index = input(name, PICK(tsv_dtype, TSV_INT32, TSV_INT64), SHAPE(g->count));
  set_indices(index, size, g->negative, kind);
  return (side){index, NULL, size};
}

static graph draw_graph(const problem *p, bool gathers) {
  graph g = {.count = p->shape.extents[p->axis],
             .negative =
                 PICK(tsv_negative, TSV_NEGATIVE_WRAP, TSV_NEGATIVE_ERROR, TSV_NEGATIVE_SKIP),
             .axis = either_sign(p->axis, p->shape.rank)};
  const int64_t sources = !gathers      ? g.count
                          : is_fixed(p) ? g.count / 4
                          : one_in(30)  ? 0
                                        : edge_length(1, g.count + 3);
  if (g.count > 0 && (p->size == 0 || sources == 0)) g.negative = TSV_NEGATIVE_SKIP;
  g.to = draw_side("index", &g, p->size, (pattern)p->pattern);
  g.from = gathers ? draw_side("source_index", &g, sources, (pattern)p->pattern)
                   : (side){.size = sources};
  const side *faulty = gathers && one_in(2) ? &g.from : &g.to;
  if (p->faulty && g.count > 0) plant_bad_index(faulty->index, faulty->size, g.negative);
  note("axis = %d, negative = %d", g.axis, g.negative);
  return g;
}

static void add_plan(side *s) {
  int64_t bytes = 0;
  submit(tsv_index_plan_bytes(live(s->index), s->size, &bytes));
  s->plan = tensor_as("plan", TSV_UINT8, SHAPE(bytes), one_in(2) ? BARELY_16 : DENSE);
  s->plan->role = OPAQUE;
}

/* After the outputs, so that those do not lie across a plan. */
static void maybe_add_plans(const problem *p, graph *g) {
  if (is_fixed(p) ? p->round == 0 : one_in(3)) add_plan(&g->to);
  if (g->from.index && one_in(3)) add_plan(&g->from);
}

static bool make_plan(const graph *g, const side *s) {
  const tsv_index_options options = {.struct_size = sizeof options, .negative = g->negative};
  return !s->plan ||
         submit(tsv_index_plan(context(), live(s->index), s->size, &options, live(s->plan)));
}

/* Begins the next run by making the plans. */
static bool next_planned_run(const graph *g) {
  while (next_run())
    if (make_plan(g, &g->to) && make_plan(g, &g->from)) return true;
  return false;
}

static const DLTensor *index_of(const side *s) { return live(s->plan ? s->plan : s->index); }

/* A plan's own rule for negative indices must hold, whatever the call's is. */
static tsv_negative negative_of(const graph *g) {
  const bool all_planned = g->to.plan && (g->from.plan || !g->from.index);
  return all_planned ? (g->negative + 1) % 3 : g->negative;
}

/* Few distinct numbers, so that maxima tie. */
static void set_coarse(const tensor *t) {
  ref_cursor element = walk(t);
  for (int64_t left = count_of(t); left > 0; left--)
    store_number(ref_next(&element), t->initial.dtype,
                 LIST(double, 0, -0.0, 1, -1, 2,
                      -INFINITY)[random_bits() % (ref_is_float(t->initial.dtype) ? 6 : 5)]);
}

static tensor *finite_terms(const char *name, tsv_dtype dtype, ref_shape shape) {
  if (!ref_is_float(dtype)) return terms(name, dtype, shape);
  tensor *t = input(name, dtype, shape);
  set_finite(t, 2);
  return t;
}

/* ---- aggregate ------------------------------------------------------------------------------- */

typedef struct aggregation {
  graph g;
  tsv_reduce reduce;
  tensor *x, *weight;
  ref_shape out_shape;
  ref_aggregation reference;
} aggregation;

static bool has_winners(tsv_reduce reduce) {
  return reduce == TSV_REDUCE_MAX || reduce == TSV_REDUCE_MIN;
}

static tensor *draw_weight(const problem *p) {
  const ref_shape along = SHAPE(p->shape.extents[p->axis]);
  const ref_shape heads = with_extent(p->shape, p->shape.rank - 1, 1);
  ref_shape shape =
      is_fixed(p) ? along : PICK(ref_shape, along, along, heads, p->shape, narrower(p->shape));
  if (shape.rank == 1 && shape.extents[0] != 1) shape = along;
  return finite_terms("weight", one_in(2) ? ref_part_type(p->dtype) : ref_computing_type(p->dtype),
                      shape);
}

static aggregation draw_aggregation(const problem *p, bool weighted) {
  aggregation a = {.g = draw_graph(p, is_fixed(p) || !one_in(3)),
                   .reduce = !is_fixed(p)   ? draw_reduce(p->dtype)
                             : p->round % 2 ? TSV_REDUCE_MAX
                                            : TSV_REDUCE_SUM,
                   .out_shape = with_extent(p->shape, p->axis, p->size)};
  note("reduce = %d", a.reduce);
  const ref_shape x_shape = with_extent(p->shape, p->axis, a.g.from.size);
  a.x = a.reduce == TSV_REDUCE_LOGSUMEXP ? softmax_rows("x", p->dtype, x_shape, p->axis, false)
                                         : terms("x", p->dtype, x_shape);
  if (has_winners(a.reduce) && one_in(2)) set_coarse(a.x);
  if (weighted) a.weight = draw_weight(p);
  a.reference = (ref_aggregation){initial(a.g.to.index), initial(a.g.from.index),
                                  initial(a.weight),     p->axis,
                                  a.g.negative,          a.reduce};
  return a;
}

static tsv_aggregate_options options_of(const aggregation *a) {
  return (tsv_aggregate_options){.struct_size = sizeof(tsv_aggregate_options),
                                 .source_index = index_of(&a->g.from),
                                 .weight = live(a->weight),
                                 .count = a->g.from.plan ? a->g.count : 0,
                                 .reduce = a->reduce,
                                 .negative = negative_of(&a->g)};
}

static void check_aggregate(const problem *p) {
  aggregation a = draw_aggregation(p, !one_in(3));
  tensor *out = output("out", p->dtype, a.out_shape), *positions = NULL;
  if (has_winners(a.reduce) && !one_in(4)) positions = apart("positions", TSV_INT64, a.out_shape);
  maybe_add_plans(p, &a.g);
  ref_aggregate(initial(a.x), &a.reference, expected(out), expected(positions));
  const tsv_aggregate_options options = options_of(&a);
  while (next_planned_run(&a.g))
    submit(tsv_aggregate(context(), live(a.x), index_of(&a.g.to), a.g.axis, &options, live(out),
                         live(positions)));
}

/* Any term of its group may be an element's winner, or none. */
static tensor *draw_positions(const problem *p, const aggregation *a) {
  if (!has_winners(a->reduce)) return NULL;
  tensor *positions = input("positions", TSV_INT64, a->out_shape);
  set_all(positions, -1);
  const ref_shape slice = ref_without_axis(a->out_shape, p->axis);
  for (int64_t i = 0; i < a->g.count; i++) {
    const int64_t group =
        ref_load_integer(element_at(a->g.to.index, i), a->g.to.index->initial.dtype);
    if (group < 0 || group >= p->size) continue;
    const ref_tensor winners = ref_slice(initial(positions), p->axis, group);
    ref_cursor element = ref_walk(&winners, &slice);
    for (int64_t left = ref_count(&slice); left > 0; left--) {
      char *at = ref_next(&element);
      if (uniform() < 0.4) ref_store_integer(at, TSV_INT64, uniform() < 0.05 ? i + (1LL << 32) : i);
    }
  }
  return positions;
}

static tensor *draw_upstream(const problem *p, const aggregation *a) {
  const bool is_exact = a->reduce == TSV_REDUCE_SUM || has_winners(a->reduce);
  return (is_exact ? terms : finite_terms)("out_grad", p->dtype, a->out_shape);
}

static void check_aggregate_grad(const problem *p) {
  aggregation a = draw_aggregation(p, !one_in(3));
  tensor *out_grad = draw_upstream(p, &a), *positions = draw_positions(p, &a);
  tensor *x_grad = output("x_grad", p->dtype, a.x->initial.shape);
  const tensor *x = a.reduce == TSV_REDUCE_LOGSUMEXP || one_in(2) ? a.x : NULL;
  maybe_add_plans(p, &a.g);
  ref_aggregate_grad(initial(out_grad), initial(x), initial(positions), &a.reference,
                     expected(x_grad));
  const tsv_aggregate_options options = options_of(&a);
  while (next_planned_run(&a.g))
    submit(tsv_aggregate_grad(context(), live(out_grad), live(x), index_of(&a.g.to),
                              live(positions), a.g.axis, &options, live(x_grad)));
}

static void check_aggregate_weight_grad(const problem *p) {
  aggregation a = draw_aggregation(p, true);
  /* Products with the lowest finite number would overflow in some orders only. */
  if (a.reduce == TSV_REDUCE_LOGSUMEXP) set_finite(a.x, PICK(double, 2, 30, 1000));
  tensor *out_grad = draw_upstream(p, &a), *positions = draw_positions(p, &a);
  tensor *weight_grad = output("weight_grad", a.weight->initial.dtype, a.weight->initial.shape);
  maybe_add_plans(p, &a.g);
  ref_aggregate_weight_grad(initial(out_grad), initial(a.x), initial(positions), &a.reference,
                            expected(weight_grad));
  const tsv_aggregate_options options = options_of(&a);
  while (next_planned_run(&a.g))
    submit(tsv_aggregate_weight_grad(context(), live(out_grad), live(a.x), index_of(&a.g.to),
                                     live(positions), a.g.axis, &options, live(weight_grad)));
}

/* ---- index_dot and the softmaxes ------------------------------------------------------------- */

static void check_index_dot(const problem *given) {
  problem p = *given;
  p.dtype = ref_part_type(p.dtype);
  p.shape.extents[given->axis] = given->shape.extents[0];
  p.shape.extents[0] = given->shape.extents[given->axis];
  p.axis = 0;
  if (p.shape.rank == 1) p.shape.extents[p.shape.rank++] = 1;
  graph g = draw_graph(&p, true);
  tensor *a = terms("a", p.dtype, with_extent(p.shape, 0, g.to.size));
  tensor *b = terms("b", p.dtype, with_extent(p.shape, 0, g.from.size));
  tensor *out = output("out", one_in(2) ? p.dtype : ref_computing_type(p.dtype),
                       ref_without_axis(p.shape, p.shape.rank - 1));
  maybe_add_plans(&p, &g);
  ref_index_dot(initial(a), initial(g.to.index), initial(b), initial(g.from.index), g.negative,
                expected(out));
  const tsv_index_options options = {.struct_size = sizeof options, .negative = negative_of(&g)};
  while (next_planned_run(&g))
    submit(tsv_index_dot(context(), live(a), index_of(&g.to), live(b), index_of(&g.from), &options,
                         live(out)));
}

static void check_softmax(const problem *p, bool logarithm) {
  graph g = draw_graph(p, false);
  tensor *x = softmax_rows("x", p->dtype, p->shape, p->axis, false);
  tensor *out = output_or(x, "out", p->dtype, p->shape);
  maybe_add_plans(p, &g);
  const ref_indexing reference = {initial(g.to.index), p->axis, g.negative, 1};
  ref_index_softmax(initial(x), NULL, &reference, p->size, logarithm, expected(out));
  const tsv_index_options options = {.struct_size = sizeof options, .negative = negative_of(&g)};
  while (next_planned_run(&g))
    submit((logarithm ? tsv_index_log_softmax : tsv_index_softmax)(
        context(), live(x), index_of(&g.to), p->size, g.axis, &options, live(out)));
}

static void check_softmax_grad(const problem *p, bool logarithm) {
  graph g = draw_graph(p, false);
  tensor *y = logarithm ? softmax_rows("y", p->dtype, p->shape, p->axis, true)
                        : finite_terms("y", p->dtype, p->shape);
  tensor *y_grad = finite_terms("y_grad", p->dtype, p->shape);
  tensor *x_grad = output_or(y_grad, "x_grad", p->dtype, p->shape);
  maybe_add_plans(p, &g);
  const ref_indexing reference = {initial(g.to.index), p->axis, g.negative, 1};
  ref_index_softmax(initial(y), initial(y_grad), &reference, p->size, logarithm, expected(x_grad));
  const tsv_index_options options = {.struct_size = sizeof options, .negative = negative_of(&g)};
  while (next_planned_run(&g))
    submit((logarithm ? tsv_index_log_softmax_grad
                      : tsv_index_softmax_grad)(context(), live(y), live(y_grad), index_of(&g.to),
                                                p->size, g.axis, &options, live(x_grad)));
}

static void check_index_softmax(const problem *p) { check_softmax(p, false); }
static void check_index_log_softmax(const problem *p) { check_softmax(p, true); }
static void check_index_softmax_grad(const problem *p) { check_softmax_grad(p, false); }
static void check_index_log_softmax_grad(const problem *p) { check_softmax_grad(p, true); }

/* ---- Plans from offsets ---------------------------------------------------------------------- */

/* Sets offsets that often leave out positions at either end, and the index that they stand for. */
static void set_offsets(const problem *p, const tensor *offsets, const tensor *index) {
  const int64_t count = count_of(index), end = one_in(2) ? count : between(0, count);
  int64_t offset = one_in(2) ? 0 : between(0, end);
  set_all(index, -1);
  for (int64_t j = 0; j <= p->size; j++) {
    ref_store_integer(element_at(offsets, j), offsets->initial.dtype, offset);
    if (j == p->size) break;
    const double share = j + 1 == p->size ? 1 : 2 * uniform() / (double)(p->size - j);
    const int64_t next = offset + (int64_t)(share * (double)(end - offset) + uniform());
    for (; offset < next && offset < end; offset++)
      ref_store_integer(element_at(index, offset), TSV_INT64, j);
  }
  if (!p->faulty) return;
  const int64_t j = between(0, p->size);
  const int64_t before =
      j > 0 ? ref_load_integer(element_at(offsets, j - 1), offsets->initial.dtype) : 0;
  const int64_t bad = PICK(int64_t, count + 1, INT32_MAX, before - 1, INT32_MIN);
  ref_store_integer(element_at(offsets, j), offsets->initial.dtype, bad);
  set_all(index, (double)p->size);
  expect_fault(TSV_ERROR_INDEX, bad);
}

/* The plan must serve a reduction and index_add, which read its entries, and a gather, which reads
 * its snapshot. */
static void check_plan_from_offsets(const problem *p) {
  const int64_t count = p->shape.extents[p->axis];
  const ref_shape table_shape = with_extent(p->shape, p->axis, p->size);
  tensor *offsets = apart("offsets", PICK(tsv_dtype, TSV_INT32, TSV_INT64), SHAPE(p->size + 1));
  tensor *index = tensor_as("index", TSV_INT64, SHAPE(count), DENSE);
  set_offsets(p, offsets, index);
  const int use = p->round % 3;
  tensor *x = terms("x", p->dtype, use == 2 ? table_shape : p->shape);
  tensor *out = apart("out", p->dtype, use == 2 ? p->shape : table_shape);
  int64_t bytes = 0;
  submit(tsv_index_plan_from_offsets_bytes(live(offsets), count, &bytes));
  tensor *plan = tensor_as("plan", TSV_UINT8, SHAPE(bytes), one_in(2) ? BARELY_16 : DENSE);
  plan->role = OPAQUE;
  const ref_indexing reference = {initial(index), p->axis, TSV_NEGATIVE_SKIP, 1};
  if (use == 2)
    ref_index_select(initial(x), &reference, expected(out));
  else
    ref_index_add(NULL, &reference, initial(x), expected(out));
  while (next_run()) {
    if (!submit(tsv_index_plan_from_offsets(context(), live(offsets), count, live(plan)))) continue;
    submit(use == 0 ? tsv_aggregate(context(), live(x), live(plan), p->axis, NULL, live(out), NULL)
                    : (use == 1 ? tsv_index_select_grad : tsv_index_select)(
                          context(), live(x), live(plan), p->axis, NULL, live(out)));
  }
}

/* ---- Regimes --------------------------------------------------------------------------------- */

static void widths(problem *p) {
  if (one_in(2)) keep_dense(one_in(3));
  set_problem(p, SHAPE(between(1, 12), swept_length(p->round)), 0, between(1, 8));
}

/* Rows that a GPU reads in vectors, with and without heads. */
static void features(problem *p) {
  const int64_t count = edge_length(20, 1500), width = PICK(int64_t, 4, 8, 16, 40, 100, 128);
  keep_dense(one_in(8));
  set_problem(p, one_in(2) ? SHAPE(count, width) : SHAPE(count / 4, between(2, 8), width), 0,
              size_for(count));
}

static void few_of_many(problem *p) {
  set_problem(p, SHAPE(edge_length(1, 600), PICK(int64_t, 1, 3, 8)), 0, edge_length(3000, 20000));
}

/* One group, or a few, that end around the edges of a run and of a run of runs. */
static void long_groups(problem *p) {
  static const int64_t lengths[] = {255, 256, 257, 513, 2000, 65536, 65537, 65793, 140000};
  const int64_t count = lengths[p->round % LENGTH(lengths)], size = one_in(2) ? 1 : 3;
  const int64_t other = count > 2000 ? PICK(int64_t, 1, 1, 4) : edge_length(1, 300 / size);
  const int axis = one_in(4);
  if (one_in(2)) keep_dense(false);
  set_problem(p, axis ? SHAPE(other, size * count) : SHAPE(size * count, other), axis, size);
}

static void any_axis(problem *p) {
  const ref_shape shape = shape_of_rank((int)between(2, 4), graded_length(p, 10000, 200000));
  const int axis = (int)below(shape.rank);
  set_problem(p, shape, axis, size_for(shape.extents[axis]));
}

static void long_rows(problem *p) {
  if (one_in(2)) keep_dense(false);
  set_problem(p, SHAPE(between(1, 5), graded_length(p, 5000, 200000)), 0, between(1, 3));
}

/* A GPU goes through a table that its cache cannot hold in slabs of columns, and takes dot products
 * in the order of their groups. */
static void beyond_the_cache(problem *p) {
  const int64_t size = arena.device.device_type == kDLCUDA ? 70000 : 500;
  keep_dense(false);
  p->pattern = SKEWED;
  p->faulty = p->round == 1;
  set_problem(p, SHAPE(size * 60 / 7 + 5, 128), 0, size);
}

static void bad_index(problem *p) {
  static void (*const others[])(problem *) = {small_indexing, features, small_indexing, widths,
                                              few_of_many};
  others[p->round % LENGTH(others)](p);
  p->faulty = true;
}

static const regime reductions[] = {
    {"small", small_indexing, 80, LIGHT},  {"widths", widths, STEPS_TO_4096, LIGHT},
    {"features", features, 24, LIGHT},     {"few-of-many", few_of_many, 6, LIGHT},
    {"bad-index", bad_index, 20, LIGHT},   {"long-groups", long_groups, 18, HEAVY},
    {"long-rows", long_rows, 3, HEAVY},    {"any-axis", any_axis, 5, HEAVY},
    {"stretched", any_axis, 6, STRETCHED}, {0}};

static const regime softmaxes[] = {
    {"small", small_indexing, 30, LIGHT},   {"features", features, 6, LIGHT},
    {"few-of-many", few_of_many, 2, LIGHT}, {"bad-index", bad_index, 5, LIGHT},
    {"long-groups", long_groups, 9, HEAVY}, {"any-axis", any_axis, 2, HEAVY},
    {"stretched", any_axis, 2, STRETCHED},  {0}};

static const regime offsets[] = {
    {"small", small_indexing, 60, LIGHT},    {"features", features, 9, LIGHT},
    {"few-of-many", few_of_many, 6, LIGHT},  {"bad-offset", bad_index, 20, LIGHT},
    {"long-groups", long_groups, 18, HEAVY}, {0}};

static const regime cached[] = {{"beyond-the-cache", beyond_the_cache, 2, HEAVY}, {0}};

const suite reduce_suites[] = {
    {"aggregate", check_aggregate, added_types, reductions},
    {"aggregate", check_aggregate, only_float32, cached},
    {"aggregate_grad", check_aggregate_grad, float_types, reductions},
    {"aggregate_weight_grad", check_aggregate_weight_grad, float_types, reductions},
    {"index_dot", check_index_dot, added_types, reductions},
    {"index_dot", check_index_dot, only_float32, cached},
    {"index_softmax", check_index_softmax, softmax_types, softmaxes},
    {"index_softmax_grad", check_index_softmax_grad, softmax_types, softmaxes},
    {"index_log_softmax", check_index_log_softmax, softmax_types, softmaxes},
    {"index_log_softmax_grad", check_index_log_softmax_grad, softmax_types, softmaxes},
    {"index_plan_from_offsets", check_plan_from_offsets, only_float32, offsets},
    {0}};
