#include "runtime/cache.h"

#include <string.h>

static cl_mem remove_block(block_cache *cache, size_t place) {
  const block removed = cache->blocks[place];
  cache->count--;
  cache->bytes -= removed.bytes;
  memmove(&cache->blocks[place], &cache->blocks[place + 1], (cache->count - place) * sizeof(block));
  return removed.buffer;
}

cl_mem take_block(block_cache *cache, size_t bytes) {
  for (size_t place = cache->count; place-- > 0;)
    if (cache->blocks[place].bytes == bytes) return remove_block(cache, place);
  return NULL;
}

void keep_block(block_cache *cache, block freed) {
  if (freed.bytes > cache->most_bytes) {
    clReleaseMemObject(freed.buffer);
    return;
  }
  while (cache->count == LENGTH(cache->blocks) || cache->bytes + freed.bytes > cache->most_bytes)
    clReleaseMemObject(remove_block(cache, 0));
  cache->blocks[cache->count++] = freed;
  cache->bytes += freed.bytes;
}

void empty_cache(block_cache *cache) {
  while (cache->count > 0)
    clReleaseMemObject(remove_block(cache, cache->count - 1));
}
