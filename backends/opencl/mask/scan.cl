#include "common/group.cl"
#include "common/walk.cl"
#include "mask/jobs.h"

/* A bit for each of 16 bytes that is not zero. */
INLINE uint pack_bytes(uint4 bytes) {
  const uint4 ones = (((bytes & 0x7f7f7f7fu) + 0x7f7f7f7fu | bytes) >> 7) & 0x01010101u;
  /* The product has the four bits of a word side by side at its top. */
  const uint4 nibbles = ones * 0x10204080u >> 28;
  return nibbles.x | nibbles.y << 4 | nibbles.z << 8 | nibbles.w << 12;
}

INLINE_ON_GPU uint pack_word(const walk *axes, spill spilled, input mask, long first, int count) {
  const long length = axes->axes[0].extent.value, stride = axes->axes[0].strides.of[0];
  uint truths = 0;
  for (int done = 0; done < count;) {
    const place start = locate(axes, spilled, first + done);
    const input row = mask + start.at.of[0];
    const int run = min(length - start.column, (long)(count - done));
    if (run == SCAN_WORD_BITS && stride == 1 && (uintptr_t)row % PACKET_BYTES == 0) {
      global const uint4 *dense = (global const uint4 *)row;
      truths = pack_bytes(dense[0]) | pack_bytes(dense[1]) << 16;
    } else {
      for (int i = 0; i < run; i++)
        truths |= (uint)(row[i * stride] != 0) << (done + i);
    }
    done += run;
  }
  return truths;
}

/* A work-item packs 32 mask elements into a word, and stores it with the count of true elements
 * before it in its work-group. The work-group stores its total, for sum_prefixes to add up. */
KERNEL scan_blocks(const scan_job job, output scan, input mask, spill spilled) {
  local ulong shared[GROUP];
  const long word = item_id(job.grid), first = word * SCAN_WORD_BITS;
  const int count = clamp(job.elements - first, 0L, (long)SCAN_WORD_BITS);
  const uint truths = pack_word(&job.mask, spilled, mask, first, count);
  const prefix found = group_prefix(shared, popcount(truths));
  if (word < job.grid.items)
    ((global uint2 *)(scan + job.scan.words_offset))[word] = (uint2)(truths, (uint)found.before);
  if (local_id() == 0)
    ((global ulong *)(scan + job.scan.blocks_offset))[group_id(job.grid)] = found.total;
}
