#include "mask/scan.h"

#include "common/walk.h"
#include "copy/patch.h"
#include "kernels.h"

enum { BATCH_GROUPS = 8, BATCH_ELEMENTS = BATCH_GROUPS * GROUP_BITS };

size_t ISA(scan_bytes)(int64_t elements) {
  return (size_t)(scan_groups(elements) + scan_words(elements)) * sizeof(uint64_t);
}

/* Copies the mask's elements from `first` on into `buffer`, and returns that. */
OUT_OF_LINE const char *gather_mask(const tsv_mask_scan_plan *plan, int64_t first, int64_t count,
                                    char *buffer) {
  const int last = plan->rank - 1;
  const char *mask = address(&plan->mask);
  const int64_t columns = plan->shape[last], step = stride(&plan->mask, last);
  const walk rows = walk_axes(plan->shape, 0, last, 1, &plan->mask.strides);
  cursor row;
  cursor_seek(&row, &rows, 1, first / columns);
  for (int64_t done = 0, column = first % columns; done < count; column = 0) {
    const int64_t length = min64(columns - column, count - done);
    copy_run(buffer + done, 1, mask + row.offset[0] + column * step, step, length, 1, false);
    done += length;
    cursor_next(&row, &rows, 1);
  }
  return buffer;
}

/* Packs `count` mask bytes into bits, and returns how many are set. A group shorter than GROUP_BITS
 * ends with a word that is padded with zeros, and may be all padding. */
static int64_t pack_group(uint64_t *words, const char *mask, int64_t count) {
  int64_t set = 0, done = 0;
  for (; done + WORD_BITS <= count; done += WORD_BITS) {
    prefetch(mask, done + PREFETCH_BYTES);
    set += count_bits(*words++ = mask_to_bits(mask + done));
  }
  if (count == GROUP_BITS) return set;
  *words = 0;
  if (done == count) return set;
  char rest[WORD_BITS] = {0};
  memcpy(rest, mask + done, (size_t)(count - done));
  return set + count_bits(*words = mask_to_bits(rest));
}

/* Leaves each group's own count where the sum of those before it belongs. */
static void pack_groups(int64_t begin, int64_t end, void *arg) {
  const tsv_mask_scan_plan *plan = arg;
  const scan bits = open_scan(&plan->scan, plan->elements);
  char buffer[BATCH_ELEMENTS];
  for (int64_t batch = begin; batch < end; batch += BATCH_GROUPS) {
    const int64_t groups = min64(BATCH_GROUPS, end - batch), first = batch * GROUP_BITS;
    const int64_t count = min64(groups * GROUP_BITS, plan->elements - first);
    const char *mask = plan->rank == 1 && plan->mask.strides[0] == 1
                           ? required_address(&plan->mask) + first
                           : gather_mask(plan, first, count, buffer);
    for (int64_t i = 0; i < groups; i++)
      bits.before[batch + i] =
          (uint64_t)pack_group(bits.words + (batch + i) * GROUP_WORDS, mask + i * GROUP_BITS,
                               min64(GROUP_BITS, count - i * GROUP_BITS));
  }
}

tsv_status ISA(mask_scan)(const tsv_call *call, const void *untyped) {
  const tsv_mask_scan_plan *plan = untyped;
  const int64_t groups = scan_groups(plan->elements);
  tsv_cpu_parallel(call, groups, GROUP_BITS, pack_groups, (void *)plan);

  uint64_t *before = open_scan(&plan->scan, plan->elements).before, total = 0;
  for (int64_t group = 0; group < groups; group++) {
    const uint64_t own = before[group];
    before[group] = total;
    total += own;
  }
  total *= (uint64_t)plan->repeats;
  if (address(&plan->count)) memcpy(address(&plan->count), &total, sizeof total);
  return TSV_OK;
}
