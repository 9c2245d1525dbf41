/* Keeping outputs apart from inputs and from each other. */
#ifndef TSV_OPS_OVERLAP_H
#define TSV_OPS_OVERLAP_H

#include "ops/steps.h"

/* An address; or, where handles are no addresses, an offset from the view's own handle. */
static inline uintptr_t first_byte(const operation *op, const view *tensor) {
  return (has_addresses(op) ? (uintptr_t)tensor->handle : 0) + (uintptr_t)tensor->offset;
}

static inline bool may_overlap(const operation *op, const view *a, const view *b) {
  if (a->count == 0 || b->count == 0 || a->immediate) return false;
  if (!has_addresses(op) && a->handle != b->handle) return false;
  const uintptr_t of_a = first_byte(op, a), of_b = first_byte(op, b);
  return of_a + (uintptr_t)a->low < of_b + (uintptr_t)b->high &&
         of_b + (uintptr_t)b->low < of_a + (uintptr_t)a->high;
}

bool tsv_same_view(const operation *op, const view *a, const view *b);

/* Refuses two outputs that may share memory. */
tsv_status tsv_check_apart(const operation *op, const view *a, const view *b);

/* Points `input` at a copy in scratch if it may share memory with `out`. */
static inline tsv_status separate(operation *op, view *input, const view *out) {
  return may_overlap(op, input, out) ? tsv_snapshot(op, input) : TSV_OK;
}

/* The same for an input that may be `out` itself. */
static inline tsv_status separate_unless_same(operation *op, view *input, const view *out) {
  const bool harmful = may_overlap(op, input, out) && !tsv_same_view(op, input, out);
  return harmful ? tsv_snapshot(op, input) : TSV_OK;
}

#endif
