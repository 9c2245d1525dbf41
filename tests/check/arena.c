#include "arena.h"

#include "random.h"
#include "report.h"
#include "sanitizer.h"

#include <stdlib.h>

/* Pages that no case reaches are never touched. */
enum { CAPACITY = 512 << 20, PAGE = 4096 };

arena_images arena;
static DLTensor device_memory;

tsv_status open_arena(DLDevice device) {
  arena.device = device;
  arena.initial = aligned_alloc(PAGE, CAPACITY);
  arena.expected = aligned_alloc(PAGE, CAPACITY);
  arena.found = aligned_alloc(PAGE, CAPACITY);
  arena.host = on_cpu() ? arena.found : aligned_alloc(PAGE, CAPACITY);
  if (!arena.initial || !arena.expected || !arena.found || !arena.host) return TSV_ERROR_MEMORY;
  if (on_cpu()) return TSV_OK;
  tsv_status status = tsv_tensor_alloc(device, TSV_UINT8, 1, &(int64_t){CAPACITY}, &device_memory);
  arena.handle = device_memory.data;
  return status;
}

void close_arena(void) {
  tsv_tensor_free(&device_memory);
  if (!on_cpu()) free(arena.host);
  free(arena.found);
  free(arena.expected);
  free(arena.initial);
}

void grow_arena(int64_t end) {
  if (arena.limit && end > arena.limit) skip("the case is too large");
  if (end > CAPACITY) fail("the case's tensors do not fit the arena");
  if (end <= arena.used) return;
  random_bytes(arena.initial + arena.used, end - arena.used);
  arena.used = end;
}

static void transfer(char *image, bool upload) {
  if (on_cpu()) return;
  DLTensor host = tsv_host_tensor(image, TSV_UINT8, 1, &arena.used), device = host;
  device.data = arena.handle;
  device.device = arena.device;
  tsv_status status = upload ? tsv_copy(NULL, &host, &device) : tsv_copy(NULL, &device, &host);
  if (status != TSV_OK) give_up("the arena cannot be copied: %s", tsv_last_error());
}

void upload_arena(void) {
  if (on_cpu()) memcpy(arena.host, arena.initial, (size_t)arena.used);
  transfer(arena.initial, true);
}

void download_arena(void) { transfer(arena.found, false); }

void forbid_arena(void) { ASAN_POISON_MEMORY_REGION(arena.host, (size_t)arena.used); }

void allow_arena(void) { ASAN_UNPOISON_MEMORY_REGION(arena.host, (size_t)arena.used); }

/* The gaps between elements stay forbidden, unless there are too many to go through. */
void allow_elements(const ref_tensor *elements, int64_t begin, int64_t end) {
  if (!ADDRESS_SANITIZER) return;
  int64_t count = ref_count(&elements->shape), width = ref_width(elements->dtype);
  if (count > 100000) {
    ASAN_UNPOISON_MEMORY_REGION(arena.host + begin, (size_t)(end - begin));
    return;
  }
  ref_cursor element = ref_walk(elements, &elements->shape);
  for (; count > 0; count--)
    ASAN_UNPOISON_MEMORY_REGION(ref_next(&element), (size_t)width);
}
