/* Each operation's call, followed by what it must give. */
#include "problem.h"

#include <math.h>

static float *values(const problem *p, role r) { return p->tensors[r].data; }
static bool masked(const problem *p, place at) { return ((bool *)p->tensors[MASK].data)[at.flat]; }

/* The place in this column of the row that INDEX names. */
static int64_t indexed(const problem *p, place at) {
  return ((int64_t *)p->tensors[INDEX].data)[at.row] * p->columns + at.column;
}

static bool is_target(const problem *p, place at) {
  return ((int64_t *)p->tensors[TARGET].data)[at.row] == at.column;
}

static tsv_status copy(const tsv_context *c, const DLTensor *t) {
  return tsv_copy(c, &t[X], &t[OUT]);
}
static void expect_copy(const problem *p, place at) {
  values(p, OUT)[at.flat] = values(p, X)[at.flat];
}

static const float FILL_VALUE = 3;
static tsv_status fill(const tsv_context *c, const DLTensor *t) {
  const DLTensor value = tsv_scalar(&FILL_VALUE, TSV_FLOAT32);
  return tsv_fill(c, &t[OUT], &value);
}
static void expect_fill(const problem *p, place at) { values(p, OUT)[at.flat] = FILL_VALUE; }

/* A transpose: X's memory is read as if it were column-major. */
static tsv_status contiguous(const tsv_context *c, const DLTensor *t) {
  DLTensor view = t[X];
  view.strides = (int64_t[]){1, view.shape[0]};
  return tsv_contiguous(c, &view, &t[OUT]);
}
static void expect_contiguous(const problem *p, place at) {
  values(p, OUT)[at.flat] = values(p, X)[at.column * p->rows + at.row];
}

static tsv_status expand(const tsv_context *c, const DLTensor *t) {
  return tsv_expand(c, &t[BIAS], &t[OUT]);
}
static void expect_expand(const problem *p, place at) {
  values(p, OUT)[at.flat] = values(p, BIAS)[at.column];
}

static tsv_status expand_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_expand_grad(c, &t[GRAD], &t[OUT_COLUMNS]);
}
static void expect_expand_grad(const problem *p, place at) {
  values(p, OUT_COLUMNS)[at.column] += values(p, GRAD)[at.flat];
}

static tsv_status masked_fill(const tsv_context *c, const DLTensor *t) {
  return tsv_masked_fill(c, &t[X], &t[MASK], &t[BIAS], &t[OUT]);
}
static void expect_masked_fill(const problem *p, place at) {
  (masked(p, at) ? expect_expand : expect_copy)(p, at);
}

static tsv_status masked_fill_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_masked_fill_grad(c, &t[GRAD], &t[MASK], &t[OUT], &t[OUT_COLUMNS]);
}
static void expect_masked_fill_grad(const problem *p, place at) {
  float *out = masked(p, at) ? &values(p, OUT_COLUMNS)[at.column] : &values(p, OUT)[at.flat];
  *out += values(p, GRAD)[at.flat];
}

static tsv_status masked_select(const tsv_context *c, const DLTensor *t) {
  return tsv_masked_select(c, &t[X], &t[MASK], NULL, &t[OUT_PACKED]);
}
static void expect_masked_select(const problem *p, place at) {
  if (masked(p, at)) values(p, OUT_PACKED)[at.rank] = values(p, X)[at.flat];
}

static tsv_status masked_select_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_masked_select_grad(c, &t[PACKED], &t[MASK], NULL, &t[OUT]);
}
static void expect_masked_select_grad(const problem *p, place at) {
  if (masked(p, at)) values(p, OUT)[at.flat] = values(p, PACKED)[at.rank];
}

static tsv_status masked_scatter(const tsv_context *c, const DLTensor *t) {
  return tsv_masked_scatter(c, &t[X], &t[MASK], &t[PACKED], NULL, &t[OUT]);
}
static void expect_masked_scatter(const problem *p, place at) {
  (masked(p, at) ? expect_masked_select_grad : expect_copy)(p, at);
}

static tsv_status masked_scatter_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_masked_scatter_grad(c, &t[GRAD], &t[MASK], NULL, &t[OUT], &t[OUT_PACKED]);
}
static void expect_masked_scatter_grad(const problem *p, place at) {
  float *out = masked(p, at) ? &values(p, OUT_PACKED)[at.rank] : &values(p, OUT)[at.flat];
  *out = values(p, GRAD)[at.flat];
}

static tsv_status index_select(const tsv_context *c, const DLTensor *t) {
  return tsv_index_select(c, &t[X], &t[INDEX], 0, NULL, &t[OUT]);
}
static void expect_index_select(const problem *p, place at) {
  values(p, OUT)[at.flat] = values(p, X)[indexed(p, at)];
}

static tsv_status index_select_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_index_select_grad(c, &t[GRAD], &t[INDEX], 0, NULL, &t[OUT]);
}
static void expect_index_select_grad(const problem *p, place at) {
  values(p, OUT)[indexed(p, at)] += values(p, GRAD)[at.flat];
}

static tsv_status index_add(const tsv_context *c, const DLTensor *t) {
  return tsv_index_add(c, &t[X], &t[INDEX], &t[GRAD], 0, NULL, &t[OUT]);
}
static void expect_index_add(const problem *p, place at) {
  values(p, OUT)[at.flat] += values(p, X)[at.flat];
  expect_index_select_grad(p, at);
}

static tsv_status index_add_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_index_add_grad(c, &t[GRAD], &t[INDEX], 0, NULL, &t[OUT]);
}
static void expect_index_add_grad(const problem *p, place at) {
  values(p, OUT)[at.flat] = values(p, GRAD)[indexed(p, at)];
}

static tsv_status log_softmax(const tsv_context *c, const DLTensor *t) {
  return tsv_log_softmax(c, &t[X], -1, NULL, &t[OUT]);
}
static void expect_log_softmax(const problem *p, place at) {
  values(p, OUT)[at.flat] = values(p, Y)[at.flat];
}

/* A log-softmax passes back `upstream` less this place's share of the row's total. */
static void expect_less_share(const problem *p, place at, float upstream) {
  values(p, OUT)[at.flat] = upstream - expf(values(p, Y)[at.flat]) * values(p, GRAD_SUM)[at.row];
}

static tsv_status log_softmax_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_log_softmax_grad(c, &t[Y], &t[GRAD], -1, NULL, &t[OUT]);
}
static void expect_log_softmax_grad(const problem *p, place at) {
  expect_less_share(p, at, values(p, GRAD)[at.flat]);
}

static tsv_status softmax(const tsv_context *c, const DLTensor *t) {
  return tsv_softmax(c, &t[X], -1, NULL, &t[OUT]);
}
static void expect_softmax(const problem *p, place at) {
  values(p, OUT)[at.flat] = values(p, PROBS)[at.flat];
}

static tsv_status softmax_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_softmax_grad(c, &t[PROBS], &t[GRAD], -1, NULL, &t[OUT]);
}
static void expect_softmax_grad(const problem *p, place at) {
  values(p, OUT)[at.flat] =
      values(p, PROBS)[at.flat] * (values(p, GRAD)[at.flat] - values(p, GRAD_MEAN)[at.row]);
}

static tsv_status logsumexp(const tsv_context *c, const DLTensor *t) {
  return tsv_logsumexp(c, &t[X], -1, NULL, &t[OUT_ROWS]);
}
static void expect_logsumexp(const problem *p, place at) {
  values(p, OUT_ROWS)[at.row] = values(p, X)[at.flat] - values(p, Y)[at.flat];
}

static tsv_status logsumexp_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_logsumexp_grad(c, &t[X], &t[GRAD_SUM], -1, NULL, &t[OUT]);
}
static void expect_logsumexp_grad(const problem *p, place at) {
  values(p, OUT)[at.flat] = values(p, PROBS)[at.flat] * values(p, GRAD_SUM)[at.row];
}

static tsv_status target_log_prob(const tsv_context *c, const DLTensor *t) {
  return tsv_target_log_prob(c, &t[X], &t[TARGET], NULL, &t[OUT_ROWS], NULL, NULL);
}
static void expect_target_log_prob(const problem *p, place at) {
  if (is_target(p, at)) values(p, OUT_ROWS)[at.row] = values(p, Y)[at.flat];
}

static tsv_status target_log_prob_grad(const tsv_context *c, const DLTensor *t) {
  return tsv_target_log_prob_grad(c, &t[GRAD_SUM], NULL, &t[X], &t[TARGET], &t[STATS], NULL,
                                  &t[OUT]);
}
static void expect_target_log_prob_grad(const problem *p, place at) {
  expect_less_share(p, at, is_target(p, at) ? values(p, GRAD_SUM)[at.row] : 0);
}

#define NAMED(op) #op, op, expect_##op

const operation operations[] = {
    {NAMED(copy), .moves = 1 << X | 1 << OUT},
    {NAMED(fill), .moves = 1 << OUT},
    {NAMED(contiguous), .moves = 1 << X | 1 << OUT},
    {NAMED(expand), .moves = 1 << BIAS | 1 << OUT},
    {NAMED(expand_grad), .moves = 1 << GRAD | 1 << OUT_COLUMNS},
    {NAMED(masked_fill), .moves = 1 << X | 1 << MASK | 1 << BIAS | 1 << OUT},
    {NAMED(masked_fill_grad), .moves = 1 << GRAD | 1 << MASK | 1 << OUT | 1 << OUT_COLUMNS},
    {NAMED(masked_select), .moves = 1 << X | 1 << MASK | 1 << OUT_PACKED},
    {NAMED(masked_select_grad), .moves = 1 << PACKED | 1 << MASK | 1 << OUT},
    {NAMED(masked_scatter), .moves = 1 << X | 1 << MASK | 1 << PACKED | 1 << OUT},
    {NAMED(masked_scatter_grad), .moves = 1 << GRAD | 1 << MASK | 1 << OUT | 1 << OUT_PACKED},
    {NAMED(index_select), .moves = 1 << X | 1 << INDEX | 1 << OUT},
    {NAMED(index_select_grad), .moves = 1 << GRAD | 1 << INDEX | 1 << OUT},
    {NAMED(index_add), .moves = 1 << X | 1 << INDEX | 1 << GRAD | 1 << OUT},
    {NAMED(index_add_grad), .moves = 1 << GRAD | 1 << INDEX | 1 << OUT},
    {NAMED(log_softmax), .moves = 1 << X | 1 << OUT, .rounds = true},
    {NAMED(log_softmax_grad), .moves = 1 << Y | 1 << GRAD | 1 << OUT, .rounds = true},
    {NAMED(softmax), .moves = 1 << X | 1 << OUT, .rounds = true},
    {NAMED(softmax_grad), .moves = 1 << PROBS | 1 << GRAD | 1 << OUT, .rounds = true},
    {NAMED(logsumexp), .moves = 1 << X | 1 << OUT_ROWS, .rounds = true},
    {NAMED(logsumexp_grad), .moves = 1 << X | 1 << GRAD_SUM | 1 << OUT, .rounds = true},
    {NAMED(target_log_prob), .moves = 1 << X | 1 << TARGET | 1 << OUT_ROWS, .rounds = true},
    {NAMED(target_log_prob_grad), .rounds = true,
     .moves = 1 << GRAD_SUM | 1 << X | 1 << TARGET | 1 << STATS | 1 << OUT},
    {0},
};
