/* The steps that several operations are made of. Their views are checked and apart already, and an
 * absent or empty output is left alone. */
#ifndef TSV_OPS_STEPS_H
#define TSV_OPS_STEPS_H

#include "core/operation.h"
#include "core/view.h"

/* Points a view with positive, gapless strides at new scratch. */
tsv_status tsv_move_to_scratch(operation *op, view *tensor);

/* Row-major scratch with the shape and type of `like`, which tsv_run_copy is sure to take. */
tsv_status tsv_temporary(operation *op, const view *like, view *result);

/* Points `tensor` at a copy of its distinct elements, with the axes in the same order in memory. */
tsv_status tsv_snapshot(operation *op, view *tensor);

tsv_status tsv_run_copy(operation *op, const view *source, const view *out);

tsv_status tsv_run_zero(operation *op, const view *out);

tsv_status tsv_run_select(operation *op, const view *x, const view *mask, const view *value,
                          const view *out);

/* Whether a gradient has to be summed down from the shape of `terms`. */
static inline bool is_summed(const view *gradient, const view *terms) {
  return gradient->count > 0 && gradient->count != terms->count;
}

tsv_status tsv_refuse_sum(const operation *op, const view *gradient, const view *terms)
    __attribute__((cold));

/* Refuses a gradient that has to be summed in a type that cannot be added. */
static inline tsv_status tsv_check_summable(const operation *op, const view *gradient,
                                            const view *terms) {
  if (is_one_of(terms->dtype, ADDED_TYPES) || !is_summed(gradient, terms) || terms->count == 0)
    return TSV_OK;
  return tsv_refuse_sum(op, gradient, terms);
}

/* All of `terms`, summed down to `sum`. */
tsv_status tsv_run_sum(operation *op, const view *terms, const view *sum);

/* The unmasked and the masked elements of `terms`, each summed down to its output. `unmasked` may
 * be `terms` itself. */
tsv_status tsv_run_split(operation *op, const view *terms, const view *mask, const view *unmasked,
                         const view *masked);

/* For an operand that a step is not given. */
extern const view tsv_absent;

#endif
