/* Freed buffers, kept for the queue that last used them: a driver may take milliseconds to make or
 * release one. The queue runs in order, so a block can be handed out again at once.
 *
 * The caller of these functions holds the device's lock. */
#ifndef TSV_OPENCL_RUNTIME_CACHE_H
#define TSV_OPENCL_RUNTIME_CACHE_H

#include "runtime/base.h"

typedef struct block {
  cl_mem buffer;
  size_t bytes;
} block;

typedef struct block_cache {
  block blocks[64]; /* oldest first */
  size_t count, bytes;
  size_t most_bytes;
} block_cache;

/* A block of just this size, or NULL. */
cl_mem take_block(block_cache *cache, size_t bytes);

/* Releases the oldest blocks to make room, or this one if it cannot fit. */
void keep_block(block_cache *cache, block freed);

void empty_cache(block_cache *cache);

#endif
