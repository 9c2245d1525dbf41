/* A grouping from the offsets of groups that are in order already, which needs no sort. The job's
 * `index` describes the grouping, but its offset, stride and width are those of the offsets. */
#include "index/indices.cl"

INLINE long offset_at(const indices *index, input offsets, long j) {
  const input at = offsets + index->offset + j * index->stride;
  return index->width == 8 ? *(global const long *)at : *(global const int *)at;
}

KERNEL begin_grouping(const grouping_job job, output grouping, global uint *faulty) {
  if (item_id(job.grid) > 0) return;
  *faulty = 0;
  *(global grouping_header *)(grouping + job.index.grouping.header) =
      (grouping_header){job.index.count, job.index.size};
}

/* A work-item owns an offset. After one that is out of range, the next is not to blame. */
KERNEL check_offsets(const grouping_job job, input offsets, global uint *faulty, faults record) {
  const long j = item_id(job.grid), count = job.index.count;
  if (j >= job.grid.items) return;
  const long offset = offset_at(&job.index, offsets, j);
  const long before = j > 0 ? offset_at(&job.index, offsets, j - 1) : 0;
  if (offset >= 0 && offset <= count && (offset >= before || before > count)) return;
  atomic_or(faulty, 1);
  report(record, job.index.sink, FAULT_OFFSET, offset, j, count);
}

/* A work-item owns a position. In sorted order, those before the first offset come last. */
KERNEL expand_offsets(const grouping_job job, output grouping, input offsets,
                      global const uint *faulty) {
  const long i = item_id(job.grid);
  if (i >= job.grid.items) return;
  const indices *index = &job.index;
  long above = 0; /* the first offset above i */
  for (long high = index->size + 1; above < high;) {
    const long middle = above + (high - above) / 2;
    if (offset_at(index, offsets, middle) <= i)
      above = middle + 1;
    else
      high = middle;
  }
  const key own = *faulty ? bad_key(index) : (above > 0 ? above - 1 : index->size);
  const long first = *faulty ? 0 : clamp(offset_at(index, offsets, 0), 0L, index->count);
  const long slot = i - first + (i < first ? index->count : 0);
  ((global key *)(grouping + index->grouping.snapshot))[i] = own;
  ((global key *)(grouping + index->grouping.keys))[slot] = own;
  ((global key *)(grouping + index->grouping.positions))[slot] = i;
}
