/* The simulation of the toy accelerator. A real plug-in links its vendor's libraries instead. */
#include "toy_sdk.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 256 };

/* A handle is the complement of an address, so that using it as one crashes. */
static void *complement(void *pointer) {
  return (void *)~(uintptr_t)pointer; /* NOLINT(performance-no-int-to-ptr) */
}

int toy_device_count(void) { return 2; }

toy_buffer toy_alloc(size_t bytes) {
  void *block = aligned_alloc(ALIGNMENT, (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
  return block ? complement(block) : NULL;
}

void toy_free(toy_buffer buffer) { free(toy_device_address(buffer)); }

void toy_write(toy_buffer buffer, int64_t offset, const void *host, size_t bytes) {
  memcpy(toy_device_address(buffer) + offset, host, bytes);
}

void toy_read(toy_buffer buffer, int64_t offset, void *host, size_t bytes) {
  memcpy(host, toy_device_address(buffer) + offset, bytes);
}

char *toy_device_address(toy_buffer buffer) { return complement(buffer); }

void toy_log_softmax_rows(toy_buffer matrix, int64_t rows, int64_t columns) {
  float *row = (float *)toy_device_address(matrix);
  for (; rows > 0; rows--, row += columns) {
    double max = -INFINITY, sum = 0;
    for (int64_t i = 0; i < columns; i++)
      max = fmax(max, row[i]);
    for (int64_t i = 0; i < columns; i++)
      sum += exp(row[i] - max);
    const double log_sum = log(sum);
    for (int64_t i = 0; i < columns; i++)
      row[i] = (float)(row[i] - max - log_sum);
  }
}
