/* Keeping outputs apart from inputs and from each other. */
#ifndef TSV_OPS_OVERLAP_H
#define TSV_OPS_OVERLAP_H

#include "core/operation.h"
#include "core/view.h"

bool tsv_same_view(const operation *op, const view *a, const view *b);

/* Refuses two outputs that may share memory. */
tsv_status tsv_check_apart(const operation *op, const view *a, const view *b);

/* Points `input` at a copy in scratch if it may share memory with `out`. */
tsv_status tsv_separate(operation *op, view *input, const view *out);

/* The same for an input that may be `out` itself. */
tsv_status tsv_separate_unless_same(operation *op, view *input, const view *out);

#endif
