/* map_terms: threads share out the terms in their own order. */
#include "kernels.h"
#include "reduce/job.h"

static void map_range(const void *arg, range positions, range parts) {
  const term_job *job = arg;
  term terms[BATCH_TERMS];
  for (int64_t first = positions.begin; first < positions.end; first += BATCH_TERMS) {
    const int64_t count = min64(BATCH_TERMS, positions.end - first);
    for (int64_t k = 0; k < count; k++) {
      terms[k] =
          (term){slice_named(&job->a_index, first + k), slice_named(&job->other_index, first + k)};
      if (terms[k].b == PADDING) terms[k].a = PADDING;
    }
    const term_list list = {terms, count, count};
    for (int64_t number = parts.begin; number < parts.end; number++) {
      if (job->plan->summed > 0) {
        job->arithmetic->dot(job, number, list, first);
      } else {
        tile part;
        ISA(find_tile)(job, number, &part);
        job->arithmetic->map(&part, list, first);
      }
    }
  }
}

tsv_status ISA(map_terms)(const tsv_call *call, const void *untyped) {
  const tsv_terms_plan *plan = untyped;
  term_job job;
  TSV_TRY(ISA(open_terms)(call, plan, &job));
  const int64_t parts = plan->summed > 0 ? job.tiles / job.result_tiles : job.tiles;
  ISA(share_terms)(call, &job, parts, map_range, &job);
  return TSV_OK;
}
