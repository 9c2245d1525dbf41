/* index_select, index_add, their gradients and index plans. */
#include "indices.h"

/* ---- Operands -------------------------------------------------------------------------------- */

typedef struct indexing {
  tensor *index, *plan;
  int axis; /* as passed */
  int64_t size;
  ref_shape table; /* the shape of the indexed tensor */
  tsv_index_options options;
  ref_indexing reference;
} indexing;

static indexing draw_indexing(const problem *p) {
  int64_t count = p->shape.extents[p->axis];
  tsv_negative negative = PICK(tsv_negative, TSV_NEGATIVE_WRAP, TSV_NEGATIVE_WRAP,
                               TSV_NEGATIVE_ERROR, TSV_NEGATIVE_SKIP);
  if (p->size == 0 && count > 0) negative = TSV_NEGATIVE_SKIP;
  tensor *index = input("index", PICK(tsv_dtype, TSV_INT32, TSV_INT64), SHAPE(count));
  set_indices(index, p->size, negative, (pattern)p->pattern);
  if (p->faulty && count > 0) plant_bad_index(index, p->size, negative);

  indexing ix = {.index = index,
                 .axis = either_sign(p->axis, p->shape.rank),
                 .size = p->size,
                 .table = p->shape,
                 .options = {.struct_size = sizeof ix.options, .negative = negative},
                 .reference = {initial(index), p->axis, negative, 1}};
  ix.table.extents[p->axis] = p->size;
  note("axis = %d, negative = %s", ix.axis, LIST(char *const, "wrap", "error", "skip")[negative]);
  return ix;
}

static void maybe_add_alpha(indexing *ix, tsv_dtype dtype) {
  if (one_in(2)) return;
  bool is_signed = dtype >= TSV_INT8 && dtype <= TSV_INT64;
  double alpha = ref_is_float(dtype) ? PICK(double, 1, -1, 0, 0.1, -1.7, 3 * uniform())
                 : dtype == TSV_BOOL ? PICK(double, 0, 1, 1)
                                     : PICK(double, 0, 1, 3, 127, is_signed ? -5 : 2);
  bool whole = alpha == floor(alpha);
  ix->options.alpha = live(number("alpha", whole && one_in(2) ? TSV_INT64 : TSV_FLOAT64, alpha));
  ix->reference.alpha = alpha;
}

/* After the output, so that it does not lie across the plan. */
static void maybe_add_plan(const problem *p, indexing *ix) {
  if (!one_in(p->faulty ? 2 : 4)) return;
  int64_t bytes = 0;
  submit(tsv_index_plan_bytes(live(ix->index), ix->size, &bytes));
  ix->plan = tensor_as("plan", TSV_UINT8, SHAPE(bytes), one_in(2) ? BARELY_16 : DENSE);
  ix->plan->role = OPAQUE;
}

/* Begins the next run by making the plan, if there is one. */
static bool next_planned_run(const indexing *ix) {
  tsv_index_options options = {.struct_size = sizeof options, .negative = ix->reference.negative};
  while (next_run())
    if (!ix->plan ||
        submit(tsv_index_plan(context(), live(ix->index), ix->size, &options, live(ix->plan))))
      return true;
  return false;
}

static const DLTensor *index_of(const indexing *ix) {
  return live(ix->plan ? ix->plan : ix->index);
}

/* A plan's own rule for negative indices must hold, whatever the call's is. */
static const tsv_index_options *options_of(indexing *ix) {
  if (ix->plan) ix->options.negative = (ix->reference.negative + 1) % 3;
  return ix->options.alpha || ix->options.negative ? &ix->options : NULL;
}

/* ---- Operations ------------------------------------------------------------------------------ */

static void check_index_select(const problem *p) {
  indexing ix = draw_indexing(p);
  tensor *x = input("x", p->dtype, ix.table), *out = output("out", p->dtype, p->shape);
  maybe_add_plan(p, &ix);
  ref_index_select(initial(x), &ix.reference, expected(out));
  while (next_planned_run(&ix))
    submit(
        tsv_index_select(context(), live(x), index_of(&ix), ix.axis, options_of(&ix), live(out)));
}

static void check_index_select_grad(const problem *p) {
  indexing ix = draw_indexing(p);
  tensor *out_grad = terms("out_grad", p->dtype, p->shape);
  tensor *x_grad = output("x_grad", p->dtype, ix.table);
  maybe_add_plan(p, &ix);
  ref_index_add(NULL, &ix.reference, initial(out_grad), expected(x_grad));
  while (next_planned_run(&ix))
    submit(tsv_index_select_grad(context(), live(out_grad), index_of(&ix), ix.axis, options_of(&ix),
                                 live(x_grad)));
}

static void check_index_add(const problem *p) {
  indexing ix = draw_indexing(p);
  maybe_add_alpha(&ix, p->dtype);
  tensor *x = terms("x", p->dtype, ix.table), *source = terms("source", p->dtype, p->shape);
  tensor *out = output_or(x, "out", p->dtype, ix.table);
  if (p->pattern == ANY) maybe_add_plan(p, &ix);
  ref_index_add(initial(x), &ix.reference, initial(source), expected(out));
  while (next_planned_run(&ix))
    submit(tsv_index_add(context(), live(x), index_of(&ix), live(source), ix.axis, options_of(&ix),
                         live(out)));
}

static void check_index_add_grad(const problem *p) {
  indexing ix = draw_indexing(p);
  maybe_add_alpha(&ix, p->dtype);
  tensor *out_grad = terms("out_grad", p->dtype, ix.table);
  tensor *source_grad = output("source_grad", p->dtype, p->shape);
  maybe_add_plan(p, &ix);
  ref_index_add_grad(initial(out_grad), &ix.reference, expected(source_grad));
  while (next_planned_run(&ix))
    submit(tsv_index_add_grad(context(), live(out_grad), index_of(&ix), ix.axis, options_of(&ix),
                              live(source_grad)));
}

/* ---- Regimes --------------------------------------------------------------------------------- */

/* A length that only CUDA's regimes call for. Other devices are spared most of it. */
static int64_t long_on_cuda(int64_t low, int64_t high) {
  return between(low, high) / (arena.device.device_type == kDLCUDA ? 1 : 16);
}

static void widths(problem *p) {
  set_problem(p, SHAPE(between(1, 12), swept_length(p->round)), 0, between(1, 8));
}

static void counts(problem *p) {
  int64_t count = swept_length(p->round), other = PICK(int64_t, 1, 1, 2, 3, 4, 8, 17);
  int axis = one_in(3);
  set_problem(p, axis ? SHAPE(other, count) : SHAPE(count, other), axis, size_for(count));
}

/* One slice, or a few, whose lists end around the edges of a run and of a run of runs. */
static void duplicates(problem *p) {
  static const int64_t lists[] = {255,   256,   257,   511,   513,   2000,
                                  65535, 65536, 65537, 65793, 200000};
  int64_t count = lists[p->round % LENGTH(lists)], size = p->round < LENGTH(lists) ? 1 : 3;
  int64_t other = count > 2000 ? PICK(int64_t, 1, 1, 2, 4) : edge_length(1, 200);
  int axis = one_in(4);
  set_problem(p, axis ? SHAPE(other, size * count) : SHAPE(size * count, other), axis, size);
}

/* Such a list for each of the CPU's narrow regimes: in order, and with one more term that is not.
 */
static void one_list(problem *p) {
  static const int64_t lists[] = {256, 257, 513, 65535, 65536, 65537, 65793};
  const bool in_order = p->round % 4 == 0;
  keep_dense(one_in(2));
  p->pattern = ALL_BUT_LAST;
  set_problem(p, SHAPE(lists[p->round / 4] + !in_order, LIST(int64_t, 5, 1, 3, 9)[p->round % 4]), 0,
              in_order ? 1 : 2);
}

static void wide_duplicates(problem *p) { set_problem(p, SHAPE(80000, between(16, 36)), 0, 1); }

static void rows(problem *p) {
  int64_t width = graded_length(p, 2, 20000), count = groups_in(edge_length(30000, 800000), width);
  set_problem(p, SHAPE(count, width), 0, size_for(count));
}

static void histogram(problem *p) {
  set_problem(p, SHAPE(edge_length(5000, 1000000)), 0, graded_length(p, 2, 1500000));
}

/* A GPU sorts these a tile at a time. */
static void few_bins(problem *p) {
  set_problem(p, SHAPE(edge_length(500000, 1500000)), 0, graded_length(p, 1, 8000));
}

/* A GPU groups these in buckets of destinations, unless it finds that one would overflow. */
static void buckets(problem *p) {
  static const struct {
    tsv_dtype dtype;
    int width;
    pattern kind;
  } rounds[] = {{TSV_FLOAT32, 1, ONE_WARM},    {TSV_BFLOAT16, 1, ONE_WARM},
                {TSV_FLOAT32, 4, UNIFORM},     {TSV_FLOAT16, 3, ONE_WARM},
                {TSV_FLOAT32, 7, ONE_WARM},    {TSV_UINT8, 3, UNIFORM},
                {TSV_FLOAT16, 1, ONE_CROWDED}, {TSV_FLOAT32, 2, HOT_AT_LAST},
                {TSV_FLOAT16, 2, UNIFORM},     {TSV_FLOAT32, 1, UNIFORM}};
  /* One round has so many that each block takes several tiles. */
  const int64_t count = long_on_cuda(1 << 20, 1100000) * (p->round == LENGTH(rounds) - 2 ? 4 : 1);
  keep_dense(p->round % 2);
  p->dtype = rounds[p->round].dtype;
  p->pattern = (int)rounds[p->round].kind;
  p->faulty = p->round == LENGTH(rounds) - 1;
  set_problem(p, SHAPE(count, rounds[p->round].width), 0, edge_length(count / 50, count / 2));
}

/* A GPU needs no sort for these, unless it finds one out of order or bad. */
static void in_order(problem *p) {
  static const struct {
    tsv_dtype dtype;
    int width;
    pattern kind;
  } rounds[] = {{TSV_FLOAT32, 1, SORTED},        {TSV_BFLOAT16, 1, SORTED},
                {TSV_FLOAT64, 3, SORTED},        {TSV_FLOAT16, 3, SORTED},
                {TSV_FLOAT32, 4, SORTED},        {TSV_INT16, 2, SORTED},
                {TSV_FLOAT32, 3, NEARLY_SORTED}, {TSV_FLOAT32, 17, SORTED},
                {TSV_BFLOAT16, 9, SORTED},       {TSV_FLOAT32, 2, SORTED}};
  const int64_t count = long_on_cuda(1 << 18, 270000);
  keep_dense(p->round % 2);
  p->dtype = rounds[p->round].dtype;
  p->pattern = (int)rounds[p->round].kind;
  p->faulty = p->round == LENGTH(rounds) - 1;
  set_problem(p, SHAPE(count, rounds[p->round].width), 0, graded_length(p, 2, 2 * count));
}

/* A GPU has a kernel for each type, word and number of parts that it cuts a row into. */
static void row_words(problem *p) {
  const int64_t count = between(1100, 2000),
                words = LIST(int64_t, 5, 11, 19, 37, 1, 3)[p->round / 16 % 6];
  /* The first 64 rounds have few terms to a destination, and so the most parts. */
  const int64_t size = p->round < 64 ? between(count / 4, 2 * count) : size_for(count);
  const int64_t width = words << p->round / 4 % 4;
  keep_dense(false);
  p->dtype = LIST(tsv_dtype, TSV_FLOAT16, TSV_BFLOAT16, TSV_FLOAT32, TSV_FLOAT64)[p->round % 4];
  const int axis = one_in(4);
  set_problem(p, axis ? SHAPE(2, count, width) : SHAPE(count, width), axis, size);
}

/* Rows that are no whole number of vectors. */
static void ragged_rows(problem *p) {
  const int64_t count = between(1100, 3000);
  keep_dense(p->round % 2);
  p->dtype = LIST(tsv_dtype, TSV_FLOAT16, TSV_BFLOAT16, TSV_FLOAT32, TSV_FLOAT64)[p->round / 2 % 4];
  set_problem(p, SHAPE(count, graded_length(p, 2, 150) | 1), 0, size_for(count));
}

/* So many runs for each element that threads share them out. */
static void long_histogram(problem *p) {
  set_problem(p, SHAPE(between(140000, 500000)), 0, graded_length(p, 1, 120));
}

/* Narrow rows, of which some have several runs and none has most of the terms. */
static void crowded_rows(problem *p) {
  int64_t size = graded_length(p, 4, 100);
  set_problem(p, SHAPE(size * between(200, 700), between(2, 24)), 0, size);
}

/* The CPU pads these rows of floats to a power of two, and threads share out the targets. */
static void short_rows(problem *p) {
  const int64_t count = between(60000, 90000);
  keep_dense(p->round / 4 % 2);
  p->dtype = LIST(tsv_dtype, TSV_FLOAT16, TSV_BFLOAT16, TSV_FLOAT32, TSV_FLOAT64)[p->round % 4];
  p->faulty = p->round % 7 == 6;
  const int64_t widest = (ref_width(p->dtype) == 2 ? 128 : 64) / ref_width(p->dtype),
                width = widest >> p->round / 8;
  set_problem(p, SHAPE(count, width < 4 ? 2 : between(width / 2 + 1, width)), 0,
              edge_length(2, count / (width > 32 ? 16 : 4)));
}

static void last_axis(problem *p) {
  int64_t count = graded_length(p, 4, 100000);
  set_problem(p, SHAPE(1 + groups_in(edge_length(20000, 500000), count), count), 1,
              size_for(count));
}

static void any_axis(problem *p) {
  ref_shape shape = shape_of_rank((int)between(2, 4), graded_length(p, 10000, 500000));
  int axis = (int)below(shape.rank);
  set_problem(p, shape, axis, size_for(shape.extents[axis]));
}

static void few_of_many(problem *p) {
  int64_t width = graded_length(p, 1, 1000);
  set_problem(p, SHAPE(edge_length(1, 600), width), 0, groups_in(500000, width));
}

static void streamed(problem *p) {
  int64_t width = edge_length(64, 4096), count = groups_in(streamed_elements(p->dtype), width);
  set_problem(p, SHAPE(count, width), 0, count);
}

static void streamed_last_axis(problem *p) {
  int64_t count = edge_length(500, 8000);
  set_problem(p, SHAPE(groups_in(streamed_elements(p->dtype), count), count), 1, count);
}

/* A GPU reorders these indices to read each row once. */
static void reused_rows(problem *p) {
  keep_dense(false);
  p->pattern = p->round % 3 == 1 ? SORTED : UNIFORM;
  set_problem(p, SHAPE(long_on_cuda(72000, 80000), p->round % 2 ? 160 : 128), 0,
              long_on_cuda(33000, 36000));
  p->faulty = p->round % 3 == 2;
}

/* A GPU sorts these indices, since the table is larger than its cache. It has a kernel for each
 * word. */
static void reused_long_rows(problem *p) {
  static const struct {
    tsv_dtype dtype;
    int width;
  } rounds[] = {{TSV_FLOAT16, 1537},   {TSV_FLOAT32, 769},    {TSV_FLOAT64, 385},
                {TSV_COMPLEX128, 193}, {TSV_COMPLEX128, 194}, {TSV_COMPLEX64, 387},
                {TSV_COMPLEX128, 195}};
  const int64_t size = long_on_cuda(24600, 25000);
  keep_dense(p->round == 5);
  p->dtype = rounds[p->round].dtype;
  p->faulty = p->round % 3 == 2;
  set_problem(p, SHAPE(2 * size + below(100), rounds[p->round].width), 0, size);
}

/* A GPU reads these a few columns at a time, so that those stay in its cache. */
static void reused_columns(problem *p) {
  keep_dense(false);
  set_problem(p, SHAPE(long_on_cuda(44000, 46000), p->round ? 264 : 192), 0,
              long_on_cuda(21000, 22000));
}

/* A GPU takes these lines through shared memory. */
static void many_lines(problem *p) {
  const int64_t count = p->round ? edge_length(520, 1500) : between(8200, 9000);
  keep_dense(p->round % 2);
  set_problem(p, SHAPE(long_on_cuda(140, 300), count), 1, edge_length(520, 2000));
  p->faulty = p->round == 2;
}

static void bad_index(problem *p) {
  static void (*const others[])(problem *) = {small_indexing, small_indexing, rows,
                                              small_indexing, histogram,      last_axis};
  others[p->round % LENGTH(others)](p);
  p->faulty = true;
}

static const regime gathers[] = {{"small", small_indexing, 50, LIGHT},
                                 {"widths", widths, STEPS_TO_4096, LIGHT},
                                 {"counts", counts, STEPS_TO_4096, LIGHT},
                                 {"bad-index", bad_index, 9, LIGHT},
                                 {"rows", rows, 8, HEAVY},
                                 {"histogram", histogram, 3, HEAVY},
                                 {"many-lines", many_lines, 3, HEAVY},
                                 {"last-axis", last_axis, 6, HEAVY},
                                 {"any-axis", any_axis, 5, HEAVY},
                                 {"streamed", streamed, 1, HEAVY},
                                 {"stretched", any_axis, 6, STRETCHED},
                                 {0}};

static const regime adds[] = {{"small", small_indexing, 60, LIGHT},
                              {"widths", widths, STEPS_TO_4096, LIGHT},
                              {"counts", counts, STEPS_TO_4096, LIGHT},
                              {"bad-index", bad_index, 9, LIGHT},
                              {"duplicates", duplicates, 20, LIGHT},
                              {"wide-duplicates", wide_duplicates, 1, HEAVY},
                              {"rows", rows, 12, HEAVY},
                              {"histogram", histogram, 8, HEAVY},
                              {"long-histogram", long_histogram, 4, HEAVY},
                              {"crowded-rows", crowded_rows, 6, HEAVY},
                              {"many-lines", many_lines, 3, HEAVY},
                              {"last-axis", last_axis, 8, HEAVY},
                              {"any-axis", any_axis, 6, HEAVY},
                              {"few-of-many", few_of_many, 3, HEAVY},
                              {"stretched", any_axis, 6, STRETCHED},
                              {0}};

static const regime gradients[] = {{"small", small_indexing, 40, LIGHT},
                                   {"bad-index", bad_index, 4, LIGHT},
                                   {"duplicates", duplicates, 5, LIGHT},
                                   {"rows", rows, 5, HEAVY},
                                   {"histogram", histogram, 2, HEAVY},
                                   {"many-lines", many_lines, 3, HEAVY},
                                   {"last-axis", last_axis, 2, HEAVY},
                                   {"few-of-many", few_of_many, 2, HEAVY},
                                   {0}};

static const regime float_adds[] = {{"streamed", streamed, 2, HEAVY},
                                    {"few-bins", few_bins, 16, HEAVY},
                                    {"duplicates", duplicates, 22, HEAVY},
                                    {"one-list", one_list, 28, HEAVY},
                                    {0}};

static const regime typed_adds[] = {
    {"buckets", buckets, 10, HEAVY},         {"in-order", in_order, 10, HEAVY},
    {"ragged-rows", ragged_rows, 24, HEAVY}, {"row-words", row_words, 144, HEAVY},
    {"short-rows", short_rows, 40, HEAVY},   {0}};

static const regime typed_gathers[] = {
    {"ragged-rows", ragged_rows, 24, HEAVY}, {"reused-long-rows", reused_long_rows, 7, HEAVY}, {0}};

static const regime float_gathers[] = {{"streamed-last-axis", streamed_last_axis, 2, HEAVY},
                                       {"reused-rows", reused_rows, 4, HEAVY},
                                       {"reused-columns", reused_columns, 2, HEAVY},
                                       {0}};

const suite index_suites[] = {
    {"index_select", check_index_select, moved_types, gathers},
    {"index_select", check_index_select, only_float32, float_gathers},
    {"index_select", check_index_select, own_types, typed_gathers},
    {"index_select_grad", check_index_select_grad, added_types, gradients},
    {"index_add", check_index_add, added_types, adds},
    {"index_add", check_index_add, only_float32, float_adds},
    {"index_add", check_index_add, own_types, typed_adds},
    {"index_add_grad", check_index_add_grad, added_types, gradients},
    {0}};
