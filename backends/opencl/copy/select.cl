#include "common/packet.cl"
#include "copy/jobs.h"

/* A work-item owns a packet. Where the mask is the same along a row, only one input is read. */
KERNEL select_packets(const select_job job, output out, input x, input mask, input value,
                      spill spilled) {
  const long item = item_id(job.grid);
  if (item >= job.grid.items) return;
  const place packet = locate(&job.places.walk, spilled, item);
  const offsets at = packet.at, steps = job.places.steps;
  const int count = lanes_at(&job.places, packet);

  const bool mixed = steps.of[COPY_MASK] != 0;
  const bool all_true = mask && !mixed && mask[at.of[COPY_MASK]];
  uint4 kept = 0, filled = 0, truths = all_true ? UINT_MAX : 0;
  if (!all_true) kept = fetch_packet(x, at.of[COPY_X], steps.of[COPY_X], count, job.x);
  if (all_true || mixed)
    filled = fetch_packet(value, at.of[COPY_VALUE], steps.of[COPY_VALUE], count, job.value);
  if (mixed) truths = load_truths(mask + at.of[COPY_MASK], steps.of[COPY_MASK], count);
  store_packet(out + at.of[COPY_OUT], steps.of[COPY_OUT], count, bitselect(kept, filled, truths));
}
