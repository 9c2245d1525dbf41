#ifndef TSV_OPENCL_SOFTMAX_JOBS_H
#define TSV_OPENCL_SOFTMAX_JOBS_H

#include "common/jobs.h"

/* The operands that run along a row. Log-probabilities have their stats in place of a gradient. */
enum { ROW_X, ROW_GRAD, ROW_MASK, ROW_OUT, ROW_STATS = ROW_GRAD };

/* Those with one value a row. */
enum { ROW_TARGET, ROW_TEMPERATURE, ROW_LOG_PROB, ROW_ENTROPY };

/* A work-item holds this many packets of a row. A summary has this many numbers. */
enum { HELD_PACKETS = 4, SUMMARY_NUMBERS = 4 };

/* A team is some work-items of one group that hold a row between them, or a piece of a long one.
 * A piece's summary is kept by piece and then by row, and the rows' own follow. */
typedef struct row_job {
  grid grid;
  walk rows;
  offsets steps; /* along a row */
  cl_long row_count, length;
  weave order; /* of pieces, and of each group's worth of rows */
  cl_long team_log2;
  cl_long across;      /* neighbouring work-items are in different teams */
  cl_long interleaved; /* a packet's lanes are a team apart */
  cl_long format;
  cl_long first_row_summary;
} row_job;

typedef struct merge_job {
  grid grid;
  cl_long row_count, pieces, team_log2;
} merge_job;

typedef struct score_job {
  row_job logits;
  walk values;
  immediate temperature;
  cl_long weighs; /* whether the entropy is wanted */
  cl_long target_width;
  cl_long ignores, ignore_index, sharded, vocab_start;
  fault_sink sink;
} score_job;

#endif
