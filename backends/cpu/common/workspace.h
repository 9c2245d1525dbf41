/* Room for a task's buffers where they are too large for a small stack. */
#ifndef TSV_CPU_WORKSPACE_H
#define TSV_CPU_WORKSPACE_H

enum { WORKSPACE_BYTES = 68 << 10, WORKSPACE_ALIGNMENT = 64 };

/* Each thread keeps a block of its own until it ends, so this costs a few nanoseconds. It never
 * fails, and so may follow a write. A task gives the block back before it returns or takes it
 * again. */
void *tsv_cpu_take_workspace(void)
    __attribute__((returns_nonnull, assume_aligned(WORKSPACE_ALIGNMENT)));
void tsv_cpu_give_back_workspace(void *block);

#define ASSERT_FITS_WORKSPACE(type)                                                                \
  _Static_assert(sizeof(type) <= WORKSPACE_BYTES && _Alignof(type) <= WORKSPACE_ALIGNMENT,         \
                 #type " must fit the workspace")

#endif
