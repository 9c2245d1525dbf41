#ifndef TSV_OPENCL_COPY_JOBS_H
#define TSV_OPENCL_COPY_JOBS_H

#include "common/jobs.h"

/* The operands. A copy is a selection without a mask. */
enum { COPY_OUT, COPY_X, COPY_MASK, COPY_VALUE };

typedef struct select_job {
  grid grid;
  packets places;
  immediate x, value;
} select_job;

/* A tile's two sides, in the operands that a copy has no other use for. Each holds how many
 * elements lie from the tile's corner to the end of its axis. */
enum { ALONG_OUT = COPY_MASK, ALONG_X = COPY_VALUE };

/* A work-item moves at most this many elements of a tile, and this many bytes. */
enum { TILE_ITEM_ELEMENTS = 16, TILE_ITEM_BYTES = 64 };

typedef struct tile_side {
  cl_long log2; /* a side is no longer than a work-group */
  offsets strides;
} tile_side;

typedef struct tile_job {
  grid grid;
  walk corners;
  tile_side along_out, along_x; /* the axes on which each moves least */
} tile_job;

#endif
