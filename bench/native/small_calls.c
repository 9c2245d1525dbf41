/* For `python -m bench small`: prints each operation's name, its nanoseconds on an 8 x 8 tensor,
 * and how many blocks of scratch it asks for. */
#include "problem.h"

#include <stdio.h>
#include <stdlib.h>

enum { SIDE = 8, SCRATCH_ALIGNMENT = 256 };

static void *counted_alloc(void *count, DLDevice device, size_t bytes, void *stream) {
  (void)device, (void)stream;
  ++*(int *)count;
  void *block;
  return posix_memalign(&block, SCRATCH_ALIGNMENT, bytes) == 0 ? block : NULL;
}

static void counted_free(void *count, DLDevice device, void *block, size_t bytes, void *stream) {
  (void)count, (void)device, (void)bytes, (void)stream;
  free(block);
}

int main(void) {
  problem p = problem_on_host(SIDE, SIDE);
  for (const operation *op = operations; op->name; op++) {
    int allocations = 0;
    const tsv_context counting = {.struct_size = sizeof counting,
                                  .scratch_alloc = counted_alloc,
                                  .scratch_free = counted_free,
                                  .scratch_user = &allocations};
    must(op->call(&counting, p.tensors));
    printf("%s %.0f %d\n", op->name, 1e9 * seconds_per_call(op, &p), allocations);
  }
  problem_free(&p);
  return EXIT_SUCCESS;
}
