#include "reduce/job.h"

enum {
  /* With fewer terms than this, share_terms divides the parts among threads instead. */
  FEWEST_SHARED_TERMS = 4 * BATCH_TERMS,
  FEWEST_ROWS_AHEAD = 4
};

static tsv_status open_optional(const tsv_call *call, const tsv_indices *given, indices *index) {
  *index = (indices){0};
  if (!given->values.strides) return TSV_OK;
  TSV_TRY(ISA(open_indices)(call, given, index));
  return ISA(check_indices)(call, index);
}

tsv_status ISA(open_terms)(const tsv_call *call, const tsv_terms_plan *plan, term_job *job) {
  const int last = plan->rank - 1;
  int64_t lines = 1, result_lines = 1;
  for (int axis = 1; axis < last; axis++) {
    lines *= plan->shape[axis];
    if (axis >= plan->rank - plan->summed) result_lines *= plan->shape[axis];
  }
  const int64_t line_tiles = ceil_div(plan->shape[last], TILE_COLUMNS);
  job->plan = plan;
  job->arithmetic = !is_float(plan->dtype)       ? &ISA(integer_terms)
                    : plan->dtype == TSV_FLOAT64 ? &ISA(float64_terms)
                                                 : &ISA(float32_terms);
  job->tiles = lines * line_tiles;
  job->result_tiles = result_lines * line_tiles;
  job->term_bytes = max64(CACHE_LINE, lines * plan->shape[last] * term_width(kind_of(plan->dtype)));
  TSV_TRY(open_optional(call, &plan->a_index, &job->a_index));
  return open_optional(call, &plan->other_index, &job->other_index);
}

static strip absent_strip(tsv_dtype adding) {
  static const float float32_one = 1;
  static const double float64_one = 1;
  static const int64_t integer_one = 1;
  if (adding == TSV_FLOAT32) return (strip){.at = (char *)&float32_one, .dtype = adding};
  if (adding == TSV_FLOAT64) return (strip){.at = (char *)&float64_one, .dtype = adding};
  return (strip){.at = (char *)&integer_one, .dtype = TSV_INT64};
}

void ISA(find_tile)(const term_job *job, int64_t number, tile *part) {
  const tsv_terms_plan *plan = job->plan;
  const int last = plan->rank - 1;
  const tsv_dtype adding = sum_kind(plan->dtype);
  const tsv_dtype second = has_winners(plan) ? TSV_INT64 : adding;
  const tsv_dtype dtypes[] = {plan->dtype, plan->b_dtype, plan->c_dtype,   TSV_INT64,
                              adding,      adding,        plan->out_dtype, second};
  const tsv_operand *const operands[] = {&plan->a,   &plan->b,   &plan->c,   &plan->winner,
                                         &plan->max, &plan->sum, &plan->out, &plan->second_out};
  int64_t coordinates[TSV_MAX_PLAN_RANK];
  const int64_t line_tiles = ceil_div(plan->shape[last], TILE_COLUMNS);
  coordinates[last] = number % line_tiles * TILE_COLUMNS;
  number /= line_tiles;
  for (int axis = last - 1; axis > 0; number /= plan->shape[axis--])
    coordinates[axis] = number % plan->shape[axis];

  part->plan = plan;
  part->columns = min64(TILE_COLUMNS, plan->shape[last] - coordinates[last]);
  for (int k = 0; k < TERM_OPERANDS; k++) {
    const int64_t *strides = operands[k]->strides;
    strip *own = &part->of[k];
    *own = absent_strip(adding);
    if (!strides || !operands[k]->handle) continue; /* no index names a slice of an empty one */
    const int width = term_width(kind_of(dtypes[k]));
    int64_t offset = 0;
    for (int axis = 1; axis <= last; axis++)
      offset += coordinates[axis] * strides[axis];
    /* A lone column is as good as dense, but a weight is quicker to repeat. */
    const int64_t step = plan->shape[last] == 1 && k != B ? 1 : strides[last];
    *own = (strip){.at = address(operands[k]) + offset * width,
                   .row_step = strides[0] * width,
                   .step = step * width,
                   .span = step == 1 && part->columns > 1 ? part->columns * width : 1,
                   .dtype = dtypes[k]};
  }
  const int64_t bytes = max64(1, part->of[A].span + part->of[B].span + part->of[WINNER].span);
  part->ahead = min64(MOST_ROWS_AHEAD, max64(FEWEST_ROWS_AHEAD, 2 * PREFETCH_BYTES / bytes));
}

typedef struct sharing {
  void (*visit)(const void *arg, range terms, range parts);
  const void *arg;
  int64_t count, parts;
} sharing;

static void visit_terms(int64_t begin, int64_t end, void *arg) {
  const sharing *work = arg;
  work->visit(work->arg, (range){begin, end}, (range){0, work->parts});
}

static void visit_parts(int64_t begin, int64_t end, void *arg) {
  const sharing *work = arg;
  work->visit(work->arg, (range){0, work->count}, (range){begin, end});
}

void ISA(share_terms)(const tsv_call *call, const term_job *job, int64_t parts,
                      void (*visit)(const void *arg, range terms, range parts), const void *arg) {
  sharing work = {visit, arg, job->plan->shape[0], parts};
  if (work.count < FEWEST_SHARED_TERMS && parts > 1)
    tsv_cpu_parallel(call, parts, job->term_bytes / parts * work.count, visit_parts, &work);
  else
    tsv_cpu_parallel(call, work.count, job->term_bytes, visit_terms, &work);
}
