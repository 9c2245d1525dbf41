/* An upstream gradient with stride 0, as `sum().backward()` makes, into every gradient. */
#include "known.h"

static ref_shape draw_shape(void) { return SHAPE(edge_length(1, 70), edge_length(1, 300)); }

static tensor *upstream(const problem *p, ref_shape shape) {
  return expanded("upstream", p->dtype, shape, 0.3);
}

static void into_expand_grad(problem *p) {
  tensor *out_grad = upstream(p, p->shape = draw_shape());
  tensor *x_grad = apart("x_grad", p->dtype, narrower(p->shape));
  ref_sum_down(initial(out_grad), NULL, false, expected(x_grad));
  run_expand_grad(out_grad, x_grad);
}

static void into_masked_fill_grad(problem *p) {
  tensor *out_grad = upstream(p, p->shape = draw_shape()), *mask = random_mask(p->shape);
  tensor *x_grad = apart("x_grad", p->dtype, p->shape);
  tensor *value_grad = apart("value_grad", p->dtype, narrower(p->shape));
  ref_sum_down(initial(out_grad), initial(mask), false, expected(x_grad));
  ref_sum_down(initial(out_grad), initial(mask), true, expected(value_grad));
  while (next_run())
    submit(tsv_masked_fill_grad(context(), live(out_grad), live(mask), live(x_grad),
                                live(value_grad)));
}

static void into_masked_select_grad(problem *p) {
  tensor *mask = random_mask(p->shape = draw_shape());
  tensor *out_grad = upstream(p, SHAPE(ref_masked_count(initial(mask), &p->shape)));
  tensor *x_grad = apart("x_grad", p->dtype, p->shape);
  ref_masked_select_grad(initial(out_grad), initial(mask), expected(x_grad));
  while (next_run())
    submit(tsv_masked_select_grad(context(), live(out_grad), live(mask), NULL, live(x_grad)));
}

static void into_masked_scatter_grad(problem *p) {
  tensor *out_grad = upstream(p, p->shape = draw_shape()), *mask = random_mask(p->shape);
  tensor *x_grad = apart("x_grad", p->dtype, p->shape);
  tensor *source_grad = apart("source_grad", p->dtype, p->shape);
  ref_sum_down(initial(out_grad), initial(mask), false, expected(x_grad));
  ref_masked_select(initial(out_grad), initial(mask), NULL, expected(source_grad));
  while (next_run())
    submit(tsv_masked_scatter_grad(context(), live(out_grad), live(mask), NULL, live(x_grad),
                                   live(source_grad)));
}

static void into_index_grads(problem *p) {
  const int64_t width = edge_length(1, 300);
  tensor *index = index_of(VALUES(4, 0, 4, -1, 2)), *out_grad = upstream(p, SHAPE(5, width));
  tensor *x_grad = apart("x_grad", p->dtype, SHAPE(5, width));
  tensor *source_grad = apart("source_grad", p->dtype, SHAPE(5, width));
  const ref_indexing reference = {initial(index), .alpha = 1};
  ref_index_add(NULL, &reference, initial(out_grad), expected(x_grad));
  ref_index_add_grad(initial(out_grad), &reference, expected(source_grad));
  while (next_run()) {
    submit(tsv_index_select_grad(context(), live(out_grad), live(index), 0, NULL, live(x_grad)));
    submit(tsv_index_add_grad(context(), live(out_grad), live(index), 0, NULL, live(source_grad)));
  }
}

static void into_log_softmax_grad(problem *p) {
  const int axis = p->round % 2;
  tensor *y = softmax_rows("y", p->dtype, p->shape = draw_shape(), axis, true);
  tensor *y_grad = upstream(p, p->shape), *x_grad = apart("x_grad", p->dtype, p->shape);
  ref_log_softmax_grad(initial(y), initial(y_grad), NULL, axis, expected(x_grad));
  while (next_run())
    submit(tsv_log_softmax_grad(context(), live(y), live(y_grad), axis, NULL, live(x_grad)));
}

static void into_softmax_grad(problem *p) {
  const int axis = p->round % 2;
  tensor *y = listed("y", p->dtype, p->shape = draw_shape(), VALUES(0.5, 0, 0.25, 0.001));
  tensor *y_grad = upstream(p, p->shape), *x_grad = apart("x_grad", p->dtype, p->shape);
  ref_softmax_grad(initial(y), initial(y_grad), NULL, axis, expected(x_grad));
  while (next_run())
    submit(tsv_softmax_grad(context(), live(y), live(y_grad), axis, NULL, live(x_grad)));
}

static void into_logsumexp_grad(problem *p) {
  const int axis = p->round % 2;
  tensor *x = softmax_rows("x", p->dtype, p->shape = draw_shape(), axis, false);
  tensor *y_grad = upstream(p, ref_without_axis(p->shape, axis));
  tensor *x_grad = apart("x_grad", p->dtype, p->shape);
  ref_logsumexp_grad(initial(x), initial(y_grad), NULL, axis, expected(x_grad));
  while (next_run())
    submit(tsv_logsumexp_grad(context(), live(x), live(y_grad), axis, NULL, live(x_grad)));
}

/* The stats suit any logits that are not positive. */
static void into_target_log_prob_grad(problem *p) {
  tensor *logits = listed("logits", p->dtype, p->shape = draw_shape(), VALUES(-1, 0, -9, -3));
  const ref_shape rows = SHAPE(p->shape.extents[0]);
  tensor *target = listed("target", TSV_INT64, rows, VALUES(0)), *grad = upstream(p, rows);
  tensor *row = listed("row", p->dtype, SHAPE(3), VALUES(0, 300, -20));
  tensor *stats = view_of(row, "stats", SHAPE(rows.extents[0], 3), STRIDES(0, row->strides[0]), 0);
  tensor *logits_grad = apart("logits_grad", p->dtype, p->shape);
  const ref_scoring scoring = {.logits = initial(logits), .target = initial(target)};
  ref_target_log_prob_grad(&scoring, initial(grad), initial(grad), initial(stats),
                           expected(logits_grad));
  while (next_run())
    submit(tsv_target_log_prob_grad(context(), live(grad), live(grad), live(logits), live(target),
                                    live(stats), NULL, live(logits_grad)));
}

static const regime cases[] = {{"expand_grad", into_expand_grad, 4, LIGHT},
                               {"masked_fill_grad", into_masked_fill_grad, 4, LIGHT},
                               {"masked_select_grad", into_masked_select_grad, 4, LIGHT},
                               {"masked_scatter_grad", into_masked_scatter_grad, 4, LIGHT},
                               {"index_grads", into_index_grads, 4, LIGHT},
                               {"log_softmax_grad", into_log_softmax_grad, 4, LIGHT},
                               {"softmax_grad", into_softmax_grad, 4, LIGHT},
                               {"logsumexp_grad", into_logsumexp_grad, 4, LIGHT},
                               {"target_log_prob_grad", into_target_log_prob_grad, 4, LIGHT},
                               {0}};

const suite upstream_suites[] = {{"known-upstream", NULL, own_types, cases}, {0}};
