/* One range of memory holds every tensor of a case, and the guard bytes around them. It exists in
 * several images, in which a tensor has the same offset. */
#ifndef CHECK_ARENA_H
#define CHECK_ARENA_H

#include "reference/tensor.h"

typedef struct arena_images {
  DLDevice device;
  int64_t used;
  int64_t limit;  /* if set, a case that needs more bytes is skipped */
  char *initial;  /* before the call */
  char *expected; /* after it, by the reference */
  char *found;    /* after it, by the library */
  char *host;     /* what the library gets as host memory; on the CPU, `found` itself */
  void *handle;   /* what it gets as device memory */
} arena_images;

extern arena_images arena;

static inline bool on_cpu(void) { return arena.device.device_type == kDLCPU; }

tsv_status open_arena(DLDevice device);
void close_arena(void);

/* Extends the arena to at least `end`, with random bytes. */
void grow_arena(int64_t end);

/* Sets what the library gets to the initial image. */
void upload_arena(void);

/* Fetches the device's image into `found`. */
void download_arena(void);

/* Under AddressSanitizer: forbids the host image, allows a tensor in it, or allows it all. */
void forbid_arena(void);
void allow_elements(const ref_tensor *elements, int64_t begin, int64_t end);
void allow_arena(void);

#endif
