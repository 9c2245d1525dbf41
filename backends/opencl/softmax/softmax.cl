/* softmax, logsumexp and their gradients, in pairs of kernels like those of log_softmax.cl. */
#include "softmax/rows.cl"

INLINE_ON_GPU held powers_of(held values, number max) {
  UNROLLED for (int k = 0; k < HELD_PACKETS; k++) {
    values.of[k] = exp2(exponents_of(values.of[k], max, LOG2_E));
  }
  return values;
}

/* With `weights`, one a row, this is the gradient of logsumexp. If all the unmasked values of a row
 * are -inf, their softmax is NaN but this gradient is 0. Masked elements always get 0. */
INLINE_ON_GPU void store_softmax(const row_job *job, const row_share *own, output out,
                                 input weights, input mask, held powers, number sum) {
  number scale = 1 / sum;
  if (weights)
    scale = sum == 0 ? 0 : *(global const number *)(weights + own->start.of[ROW_GRAD]) / sum;
  UNROLLED for (int k = 0; k < HELD_PACKETS; k++) {
    const slot it = slot_at(job, own, k);
    store_slot(job, out, it, leave_out(mask, it, powers.of[k] * scale, 0));
  }
}

KERNEL softmax(const row_job job, output out, input x, input weights, input mask,
               global summary *summaries, spill spilled) {
  local number shared[2 * GROUP];
  const row_share own = take_row_share(&job, spilled);
  const held values = hold(&job, &own, x, ROW_X, mask, MINUS_INFINITY);
  const number max = subgroup_max(own.subgroup, shared, max_held(values));
  const held powers = powers_of(values, max);
  const number sum = subgroup_sum(own.subgroup, shared, add_held(powers));
  if (!summaries)
    store_softmax(&job, &own, out, weights, mask, powers, sum);
  else if (leads(&own))
    *piece_summary(&job, summaries, &own) = (summary){max, sum, 0, LOG2_E};
}

KERNEL finish_softmax(const row_job job, output out, input x, input weights, input mask,
                      global summary *summaries, spill spilled) {
  const row_share own = take_row_share(&job, spilled);
  if (!own.present) return;
  const summary row = summaries[job.first_row_summary + own.row];
  const held powers = powers_of(hold(&job, &own, x, ROW_X, 0, 0), row.max);
  store_softmax(&job, &own, out, weights, mask, powers, row.sum);
}

INLINE_ON_GPU void store_gradient(const row_job *job, const row_share *own, output out, input mask,
                                  held values, held grads, number sum) {
  UNROLLED for (int k = 0; k < HELD_PACKETS; k++) {
    const slot it = slot_at(job, own, k);
    store_slot(job, out, it, leave_out(mask, it, values.of[k] * (grads.of[k] - sum), 0));
  }
}

KERNEL softmax_grad(const row_job job, output out, input y, input grad, input mask,
                    global summary *summaries, spill spilled) {
  local number shared[2 * GROUP];
  const row_share own = take_row_share(&job, spilled);
  const held values = hold(&job, &own, y, ROW_X, mask, 0);
  const held grads = hold(&job, &own, grad, ROW_GRAD, mask, 0);
  held products;
  UNROLLED for (int k = 0; k < HELD_PACKETS; k++) products.of[k] = values.of[k] * grads.of[k];
  const number sum = subgroup_sum(own.subgroup, shared, add_held(products));
  if (!summaries)
    store_gradient(&job, &own, out, mask, values, grads, sum);
  else if (leads(&own))
    *piece_summary(&job, summaries, &own) = (summary){0, sum, 0, 0};
}

KERNEL finish_softmax_grad(const row_job job, output out, input y, input grad, input mask,
                           global summary *summaries, spill spilled) {
  const row_share own = take_row_share(&job, spilled);
  if (!own.present) return;
  store_gradient(&job, &own, out, mask, hold(&job, &own, y, ROW_X, 0, 0),
                 hold(&job, &own, grad, ROW_GRAD, 0, 0),
                 summaries[job.first_row_summary + own.row].sum);
}

INLINE void store_logsumexp(output out, offsets start, number max, number sum) {
  *(global number *)(out + start.of[ROW_OUT]) = max + log(sum);
}

KERNEL logsumexp(const row_job job, output out, input x, input unused, input mask,
                 global summary *summaries, spill spilled) {
  local number shared[2 * GROUP];
  const row_share own = take_row_share(&job, spilled);
  const held values = hold(&job, &own, x, ROW_X, mask, MINUS_INFINITY);
  const number max = subgroup_max(own.subgroup, shared, max_held(values));
  /* A maximum of +inf is not subtracted, so that the sum is +inf, and NaN only with a NaN. */
  const held powers = powers_of(values, isinf(max) ? 0 : max);
  const number sum = subgroup_sum(own.subgroup, shared, add_held(powers));
  if (!leads(&own)) return;
  if (summaries)
    *piece_summary(&job, summaries, &own) = (summary){max, sum, 0, LOG2_E};
  else
    store_logsumexp(out, own.start, max, sum);
}

/* A work-item owns a row. */
KERNEL finish_logsumexp(const row_job job, output out, input x, input unused, input mask,
                        global summary *summaries, spill spilled) {
  const long row = item_id(job.grid);
  if (row >= job.row_count) return;
  const summary whole = summaries[job.first_row_summary + row];
  store_logsumexp(out, locate(&job.rows, spilled, row).at, whole.max, whole.sum);
}
