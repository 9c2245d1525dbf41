#ifndef TSV_OPENCL_INDEX_JOBS_H
#define TSV_OPENCL_INDEX_JOBS_H

#include "common/jobs.h"

/* As tsv_negative. */
enum { NEGATIVE_WRAP, NEGATIVE_ERROR, NEGATIVE_SKIP };

/* An index's key is the slice that it names, the size of the axis if it is padding, and one more if
 * it is bad. Keys and positions have 32 bits where they fit, and 64 otherwise.
 *
 * A grouping holds this header; each index's key; the keys in order; where each of those came from,
 * rising among equal keys; and the two ends of each owner's list of equal keys. The owners are the
 * slices or, if those outnumber the indices, the sorted keys. */
typedef struct grouping_header {
  cl_long count, size;
} grouping_header;

typedef struct grouping_layout {
  cl_long header, snapshot, keys, positions, lists; /* offsets */
} grouping_layout;

/* The caller's indices, or a grouping of them. */
typedef struct indices {
  cl_long count, size;
  cl_long grouped;
  cl_long offset, stride, width, negative; /* of the caller's */
  grouping_layout grouping;
  fault_sink sink;
} indices;

typedef struct grouping_job {
  grid grid;
  indices index;
} grouping_job;

/* A pass of the sort goes by one digit of the keys. A work-item holds this many bytes of them. */
enum { DIGIT_BITS = 5, DIGITS = 1 << DIGIT_BITS, SORT_ITEM_BYTES = 32 };

/* The table has a row for each digit: its count in each tile, and then its total. */
typedef struct sort_job {
  grid grid;
  cl_long count, tiles, shift;
  cl_long from_keys, from_positions, to_keys, to_positions, table; /* offsets */
} sort_job;

enum { SLICE_OUT, SLICE_X, SLICE_SOURCE };

/* TSV_INDEX_ADD_RUN is 2^RUN_BITS. */
enum { RUN_BITS = 8 };

typedef struct slice_job {
  grid grid;
  indices index;
  packets slice;
  offsets strides;  /* from slice to slice */
  work_order order; /* of slices and packets */
  immediate alpha;
  cl_long bad_bits; /* for a gather: all ones, which are NaN in every float type, or else zeros */
  /* For index_add. `in_place` says that `out` already holds x, as the same tensor or as a copy, so
   * the kernel skips the slices that no index names. */
  cl_long level, in_place;
} slice_job;

/* The operands of an along_job's two walks. LINE_OTHER is the plan's `source` or `otherwise`. */
enum { LINE_OUT, LINE_INDEX, LINE_X, LINE_OTHER };
enum { LINE_WINNERS, LINE_NUMBER, LINE_POSITION };

/* Both walks number the terms of a tsv_along_plan. A table's offset is that of the term's line. */
typedef struct along_job {
  grid grid;
  walk tensors, counters;
  cl_long x_step, source_step, winners_step; /* along a line */
  cl_long size, index_width, negative;
  cl_long bad_bits; /* as in a gather */
  /* How the elements compare: the sign's bit unless they are unsigned, the bits of infinity if they
   * are floats, and all ones for a minimum. */
  cl_ulong sign, infinity, reverse;
  cl_long is_bool;
  fault_sink sink;
} along_job;

#endif
