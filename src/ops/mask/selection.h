/* The places that a mask selects, in order: what masked_select and masked_scatter share. */
#ifndef TSV_OPS_MASK_SELECTION_H
#define TSV_OPS_MASK_SELECTION_H

#include "ops/overlap.h"

typedef struct selection {
  view space; /* the shape that x and the mask broadcast to */
  view mask;  /* less its repeats, which are never scanned */
  view scan;  /* absent until it is made, unless the caller has one */
  bool padded;
} selection;

/* `padded` is refused unless `may_pad`. */
tsv_status tsv_read_selection(operation *op, const view *x, const DLTensor *mask,
                              const tsv_selection_options *options, bool may_pad,
                              selection *result);

/* Keeps the mask and the caller's scan from being overwritten through `out`. */
static inline tsv_status tsv_separate_selection(operation *op, selection *places, const view *out) {
  TSV_TRY(separate(op, &places->mask, out));
  return separate(op, &places->scan, out);
}

/* Writes the scan, to scratch if it is absent, and the optional `count`. */
tsv_status tsv_run_scan(operation *op, selection *places, const view *count);

/* Makes the view 1-D, with the same elements in the same order, if its strides allow. */
bool tsv_flatten(view *tensor);

/* These two take a 1-D `packed`, and scan the mask if that has not been done. */
tsv_status tsv_run_compact(operation *op, selection *places, const view *x, tsv_count_rule rule,
                           const view *padding, const view *packed);
tsv_status tsv_run_spread(operation *op, selection *places, const view *packed, tsv_count_rule rule,
                          const view *x, const view *out);

#endif
