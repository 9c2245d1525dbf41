/* The rows of a softmax, one at a time. */
#ifndef REFERENCE_ROW_H
#define REFERENCE_ROW_H

#include "reference.h"

typedef struct ref_row {
  int64_t rows, length;
  tsv_dtype dtype;
  double *x; /* -inf where left out */
  bool *left_out;
  ref_cursor elements, truths;
} ref_row;

ref_row ref_open_rows(const ref_tensor *x, const ref_tensor *mask, int axis);
void ref_read_row(ref_row *row);
void ref_close_rows(ref_row *row);

/* With z = (x - max) / temperature. */
typedef struct ref_stats {
  double temperature;
  double max;          /* NaN for a row with +inf or NaN */
  ref_sum sum;         /* of exp(z) */
  ref_sum weighted;    /* of z * exp(z) */
  double second;       /* the sum of z * z * exp(z), which bounds the effect of rounding z */
  long double log_sum; /* NaN unless `max` is finite */
} ref_stats;

ref_stats ref_row_stats(const ref_row *row, double temperature);
ref_range ref_log_prob(const ref_row *row, const ref_stats *stats, int64_t column);

#endif
