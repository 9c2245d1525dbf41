#include "index/grouping.h"
#include "kernels.h"

extern const char grouping_source[], offsets_source[];

static tsv_status group_offsets(batch *work, const tsv_offsets_plan *plan) {
  const tsv_indices given = {
      .values = plan->offsets, .count = plan->count, .size = plan->size, .dtype = plan->dtype};
  const variant keys = with_keys(moving(1), &given);
  void *grouping = plan->grouping.handle, *values = plan->offsets.handle, *faulty;
  TSV_TRY(work->call->scratch(work->call, sizeof(cl_uint), &faulty));
  grouping_job job = {.index = indices_of(&given, plan->grouping.offset)};
  cl_mem record = expect_faults(work, &job.index.sink);
  TSV_TRY(enqueue(work, &(launch){offsets_source, "begin_grouping", keys, 1, JOB(job),
                                  BUFFERS(grouping, faulty)}));
  TSV_TRY(enqueue(work, &(launch){offsets_source, "check_offsets", keys, plan->size + 1, JOB(job),
                                  BUFFERS(values, faulty, record)}));
  TSV_TRY(enqueue(work, &(launch){offsets_source, "expand_offsets", keys, plan->count, JOB(job),
                                  BUFFERS(grouping, values, faulty)}));
  return enqueue(work, &(launch){grouping_source, "find_lists", keys,
                                 owners_of(plan->count, plan->size), JOB(job), BUFFERS(grouping)});
}

tsv_status run_group_offsets(const tsv_call *call, const void *plan) {
  batch work;
  TSV_TRY(begin_batch(&work, call));
  return end_batch(&work, group_offsets(&work, plan));
}
