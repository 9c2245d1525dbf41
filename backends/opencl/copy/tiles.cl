#include "common/packet.cl"
#include "copy/jobs.h"

enum {
  ITEM_ELEMENTS =
      WIDTH * TILE_ITEM_ELEMENTS > TILE_ITEM_BYTES ? TILE_ITEM_BYTES / WIDTH : TILE_ITEM_ELEMENTS,
  TILE = GROUP * ITEM_ELEMENTS,
  /* Local memory is taken to have 32 banks of a word each. */
  PADDING = WIDTH < 4 ? 4 / WIDTH : 1,
  BANK_CYCLE_LOG2 = WIDTH == 1   ? 7
                    : WIDTH == 2 ? 6
                                 : 5
};

/* Where the nth element read is kept. Padding spreads a column of the tile over the banks. */
INLINE int slot_of(int n, int x_log2) {
  return n + (n >> max(x_log2, (int)BANK_CYCLE_LOG2)) * PADDING;
}

/* A group owns a tile: it reads along the axis that is fastest in `x`, and writes along the one
 * that is fastest in `out`. A work-item owns every GROUP-th element of it. */
KERNEL copy_tiles(const tile_job job, output out, input x, spill spilled) {
  local element tile[TILE + (TILE >> BANK_CYCLE_LOG2) * PADDING];
  const offsets corner = locate(&job.corners, spilled, group_id(job.grid)).at;
  const int out_log2 = job.along_out.log2, x_log2 = job.along_x.log2;
  const int out_side = min(corner.of[ALONG_OUT], 1L << out_log2);
  const int x_side = min(corner.of[ALONG_X], 1L << x_log2);

  element held[ITEM_ELEMENTS];
  UNROLLED for (int k = 0; k < ITEM_ELEMENTS; k++) {
    const int n = k * GROUP + local_id(), i = n >> x_log2, j = n & ((1 << x_log2) - 1);
    const long offset = (long)i * (int)job.along_out.x_stride + (long)j * (int)job.along_x.x_stride;
    held[k] = i < out_side && j < x_side ? load_element(x + corner.of[COPY_X] + offset) : 0;
  }
  UNROLLED for (int k = 0; k < ITEM_ELEMENTS; k++) {
    tile[slot_of(k * GROUP + local_id(), x_log2)] = held[k];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  UNROLLED for (int k = 0; k < ITEM_ELEMENTS; k++) {
    const int n = k * GROUP + local_id(), j = n >> out_log2, i = n & ((1 << out_log2) - 1);
    const long offset =
        (long)i * (int)job.along_out.out_stride + (long)j * (int)job.along_x.out_stride;
    if (i < out_side && j < x_side)
      store_element(out + corner.of[COPY_OUT] + offset, tile[slot_of(i << x_log2 | j, x_log2)]);
  }
}
