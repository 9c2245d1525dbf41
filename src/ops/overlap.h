/* Keeping outputs apart from inputs and from each other. */
#ifndef TSV_OPS_OVERLAP_H
#define TSV_OPS_OVERLAP_H

#include "ops/steps.h"

/* An address; or, where handles are no addresses, an offset from the view's own handle. */
static inline uintptr_t first_byte(const operation *op, const view *tensor) {
  return ((uintptr_t)tensor->handle & op->address_bits) + (uintptr_t)tensor->offset;
}

static inline bool may_overlap(const operation *op, const view *a, const view *b) {
  return a->low < b->high && b->low < a->high && (has_addresses(op) || a->handle == b->handle);
}

/* Whether two views have the same type, extents and strides. */
bool tsv_step_alike(const view *a, const view *b);

static inline bool tsv_same_view(const operation *op, const view *a, const view *b) {
  return may_overlap(op, a, b) && first_byte(op, a) == first_byte(op, b) && tsv_step_alike(a, b);
}

/* Refuses two outputs that may share memory. */
static inline tsv_status tsv_check_apart(const operation *op, const view *a, const view *b) {
  if (!may_overlap(op, a, b)) return TSV_OK;
  return REFUSE(op, TSV_ERROR_VALUE, "the outputs %s and %s overlap; they must lie apart", a->name,
                b->name);
}

/* Points `input` at a copy in scratch if it may share memory with `out`. */
static inline tsv_status separate(operation *op, view *input, const view *out) {
  return may_overlap(op, input, out) ? tsv_snapshot(op, input) : TSV_OK;
}

/* The same for an input that may be `out` itself. */
INLINED tsv_status separate_unless_same(operation *op, view *input, const view *out) {
  const bool harmful = may_overlap(op, input, out) && !tsv_same_view(op, input, out);
  return harmful ? tsv_snapshot(op, input) : TSV_OK;
}

#endif
