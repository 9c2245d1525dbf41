#include "index/grouping.h"

#include "common/prefix.h"
#include "kernels.h"

extern const char grouping_source[];

static int key_width(int64_t count, int64_t size) {
  return larger(count, size) <= INT32_MAX ? 4 : 8;
}

static int64_t array_bytes(int64_t count, int64_t size) {
  return round_up(count * key_width(count, size), PACKET_BYTES);
}

static grouping_layout lay_out_grouping(int64_t offset, int64_t count, int64_t size) {
  const int64_t first = offset + (int64_t)sizeof(grouping_header), array = array_bytes(count, size);
  return (grouping_layout){offset, first, first + array, first + 2 * array, first + 3 * array};
}

size_t grouping_bytes(int64_t count, int64_t size) {
  const int64_t lists = 2 * owners_of(count, size) * key_width(count, size);
  return (size_t)(lay_out_grouping(0, count, size).lists + lists);
}

variant with_keys(variant elements, const tsv_indices *given) {
  elements.key_width = key_width(given->count, given->size);
  return elements;
}

indices indices_of(const tsv_indices *given, int64_t grouping_offset) {
  const int width = given->dtype == TSV_INT32 ? 4 : 8;
  return (indices){.count = given->count,
                   .size = given->size,
                   .grouped = given->grouped,
                   .offset = given->values.offset,
                   .stride = given->values.strides[0] * width,
                   .width = width,
                   .negative = given->negative,
                   .grouping = lay_out_grouping(grouping_offset, given->count, given->size)};
}

/* Where a pass of the sort reads or writes. */
typedef struct side {
  void *buffer;
  int64_t keys, positions;
} side;

static tsv_status sort_by_digit(const batch *work, variant keys, sort_job job, side from, side to,
                                void *table) {
  job.from_keys = from.keys;
  job.from_positions = from.positions;
  job.to_keys = to.keys;
  job.to_positions = to.positions;
  const int64_t items = job.tiles * work->group;
  if (job.tiles > 1) {
    TSV_TRY(enqueue(work, &(launch){grouping_source, "count_digits", keys, items, JOB(job),
                                    BUFFERS(table, from.buffer)}));
    TSV_TRY(sum_prefixes(work, (prefix_job){.offset = job.table, .length = job.tiles}, DIGITS,
                         table, NULL));
  }
  return enqueue(work, &(launch){grouping_source, "move_keys", keys, items, JOB(job),
                                 BUFFERS(to.buffer, from.buffer, table)});
}

tsv_status group_indices(batch *work, const tsv_indices *given, void *grouping, int64_t offset) {
  const variant keys = with_keys(moving(1), given);
  const int64_t array = array_bytes(given->count, given->size);
  sort_job pass = {.count = given->count,
                   .tiles = divide_up(given->count, work->group * SORT_ITEM_BYTES / keys.key_width),
                   .table = 2 * array};
  void *scratch;
  const int64_t table_bytes = DIGITS * (pass.tiles + 1) * (int64_t)sizeof(cl_ulong);
  TSV_TRY(work->call->scratch(work->call, (size_t)(pass.table + table_bytes), &scratch));

  grouping_job job = {.index = indices_of(given, offset)};
  cl_mem record = expect_faults(work, &job.index.sink);
  TSV_TRY(enqueue(work, &(launch){grouping_source, "take_snapshot", keys, given->count, JOB(job),
                                  BUFFERS(grouping, given->values.handle, record)}));
  if (given->size == 0) return TSV_OK;

  /* Passes go back and forth, so that the last one writes to the grouping. */
  const grouping_layout *layout = &job.index.grouping;
  const side sides[] = {{grouping, layout->keys, layout->positions}, {scratch, 0, array}};
  side from = {grouping, layout->snapshot, 0};
  const int bits = 64 - __builtin_clzll((uint64_t)given->size + 1); /* of a bad index's key */
  for (int64_t later = divide_up(bits, DIGIT_BITS) - 1; later >= 0; later--) {
    TSV_TRY(sort_by_digit(work, keys, pass, from, sides[later % 2], scratch));
    from = sides[later % 2];
    pass.shift += DIGIT_BITS;
  }
  return enqueue(work,
                 &(launch){grouping_source, "find_lists", keys,
                           owners_of(given->count, given->size), JOB(job), BUFFERS(grouping)});
}

tsv_status run_index_group(const tsv_call *call, const void *given) {
  const tsv_index_group_plan *plan = given;
  batch work;
  TSV_TRY(begin_batch(&work, call));
  return end_batch(
      &work, group_indices(&work, &plan->index, plan->grouping.handle, plan->grouping.offset));
}
