/* From views to a plan's axes: broadcast, sorted and merged. */
#ifndef TSV_CORE_LAYOUT_H
#define TSV_CORE_LAYOUT_H

#include "core/view.h"

enum { MAX_OPERANDS = 8 };

typedef struct layout_rules {
  bool keep_order; /* otherwise axes are sorted, and reversed, to suit the first view */
  bool split_complex;
  bool has_axis; /* `axis` goes first as it is, and at least one more follows */
  int axis;
} layout_rules;

typedef struct layout {
  int rank;
  int64_t shape[TSV_MAX_PLAN_RANK];
  tsv_operand operands[MAX_OPERANDS]; /* in the order of the views */
  int64_t strides[MAX_OPERANDS][TSV_MAX_PLAN_RANK];
} layout;

/* Lays out `count` views, of which all but the first may be absent, over the shape of `space`. */
void tsv_lay_out(layout *result, const view *space, layout_rules rules, int count,
                 const view *const views[]);

#endif
