/* index_add: picks a regime. add.h says what each does. */
#include "index/add.h"

#include "index/count.h"
#include "kernels.h"

enum {
  /* Rows of more bytes are read as fast in any order, so they are sorted by target, which writes
   * each output row only once. */
  WIDEST_DIRECT_ROW = 512,
  /* For rows of this many bytes or more, summing in registers repays reading them out of order,
   * provided that an index plan has paid for the sort. */
  NARROWEST_PLANNED_ROW = 128,
  /* Rows of up to this many columns are fastest a column at a time, each with an accumulator. The
   * second limit is for 16-bit floats. */
  FEW_COLUMNS = 3,
  FEW_HALF_COLUMNS = 6,
  /* Indices in order are used as they are if a row has at most this many bytes. Beside wider rows,
   * listing them costs little. */
  WIDEST_ROW_IN_ORDER = 256,
  /* The fewest terms to a target, on average, that repay a table of padded sums. */
  PADDED_TERMS = 4,
};

void ISA(copy_base)(const tsv_call *call, const addition *job) {
  const tsv_index_add_plan *plan = job->plan;
  if (plan->in_place) return;
  /* The axis goes back to its place in memory. The copy joins the last two where it can. */
  int64_t shape[TSV_MAX_PLAN_RANK], x_strides[TSV_MAX_PLAN_RANK], out_strides[TSV_MAX_PLAN_RANK];
  int place = 0, rank = 0;
  while (place + 1 < plan->rank &&
         abs64(plan->out.strides[place + 1]) > abs64(plan->out.strides[0]))
    place++;
  for (int i = 0; i < plan->rank; i++) {
    const int axis = i == place ? 0 : i + (i < place);
    shape[rank] = axis ? plan->shape[axis] : plan->index.size;
    x_strides[rank] = plan->x.strides[axis];
    out_strides[rank] = plan->out.strides[axis];
    rank += shape[rank] > 1;
  }
  if (rank == 0) rank = 1;
  tsv_copy_plan copy = {sizeof copy, rank, job->width, shape, plan->x, plan->out};
  copy.source.strides = x_strides;
  copy.out.strides = out_strides;
  ISA(copy)(call, &copy);
}

typedef enum regime {
  DIRECT_ELEMENTS,
  DIRECT_ROWS,
  CARRIED_ROWS,
  ACCUMULATED_LINE,
  ACCUMULATED_LINES,
  GROUPED
} regime;

/* `most_terms` bounds the terms of any one target. The first call passes 0, and the terms are
 * counted only if the regime that it returns needs at most one run for each target. */
static regime choose_regime(const tsv_call *call, const addition *job, int64_t most_terms) {
  const tsv_index_add_plan *plan = job->plan;
  const int64_t count = plan->index.count, size = plan->index.size;
  const int64_t columns = plan->shape[plan->rank - 1], row_bytes = columns * job->width;
  const bool one_line = plan->rank == 2 && columns == 1;
  const bool along = is_innermost(&plan->out, plan->rank, plan->shape, plan->index.size);
  const bool in_output = !is_half(job->kind), one_run = most_terms <= RUN;
  const bool narrow =
      !along && stride(&plan->out, plan->rank - 1) == 1 && row_bytes <= WIDEST_DIRECT_ROW;
  const bool countable = count > RUN && count <= MOST_CARRIED_TERMS && count >= size / 2;
  const bool as_lines = along || columns <= (in_output ? FEW_COLUMNS : FEW_HALF_COLUMNS);

  if (job->index.sorted && narrow && row_bytes >= NARROWEST_PLANNED_ROW && count / 2 >= size)
    return GROUPED;
  if (one_line && countable && count / 4 >= size) return ACCUMULATED_LINE;
  if (in_output && one_run && one_line && size * job->width > NEAR_BYTES) return DIRECT_ROWS;
  if (in_output && one_run && along) return DIRECT_ELEMENTS;
  if (in_output && one_run && narrow) return DIRECT_ROWS;
  if (as_lines && countable) return one_line ? ACCUMULATED_LINE : ACCUMULATED_LINES;
  if (in_output && narrow && countable && plan->rank == 2 &&
      most_terms <= count / tsv_cpu_threads_for(call, count * row_bytes))
    return CARRIED_ROWS;
  return GROUPED;
}

static bool suits_order(const addition *job) {
  const tsv_index_add_plan *plan = job->plan;
  if (plan->rank != 2 || plan->index.count <= RUN) return false;
  const int64_t columns = plan->shape[1];
  const bool has_rows = stride(&plan->source, 1) == 1 && stride(&plan->out, 1) == 1;
  return (columns == 1 || has_rows) && columns * job->width <= WIDEST_ROW_IN_ORDER;
}

/* Filling and reading the table of sums must cost little beside adding the terms. */
static bool suits_padding(const addition *job) {
  const tsv_index_add_plan *plan = job->plan;
  if (plan->rank != 2 || !is_float(job->kind)) return false;
  const int64_t count = plan->index.count, columns = plan->shape[1];
  /* Rows of 16-bit floats otherwise need a sort. So with four times the usual terms to a target,
   * they may be twice as wide. */
  const bool is_crowded = count / (4 * PADDED_TERMS) >= plan->index.size;
  const int widest = is_half(job->kind) && is_crowded ? 2 * CACHE_LINE : CACHE_LINE;
  return columns > 1 && columns * job->width <= widest && stride(&plan->source, 1) == 1 &&
         stride(&plan->source, 0) == columns && stride(&plan->out, 1) == 1 && count > RUN &&
         count <= MOST_CARRIED_TERMS && count / PADDED_TERMS >= plan->index.size;
}

tsv_status ISA(index_add)(const tsv_call *call, const void *untyped) {
  const tsv_index_add_plan *plan = untyped;
  const tsv_dtype kind = kind_of(plan->dtype);
  const int width = term_width(kind);
  addition job;
  job.plan = plan;
  job.kind = kind;
  job.alpha = read_alpha(plan->alpha, kind);
  job.width = width;
  const tsv_operand *const operands[] = {&plan->x, &plan->source, &plan->out};
  for (int k = 0; k < OPERANDS; k++) {
    job.base[k] = address(operands[k]);
    job.step[k] = operands[k]->strides[0] * width;
  }
  TSV_TRY(ISA(open_indices)(call, &plan->index, &job.index));
  if (plan->index.size == 0) return ISA(check_indices)(call, &job.index);
  if (suits_order(&job) && ISA(are_plain_and_in_order)(call, &job.index)) {
    ISA(add_in_order)(call, &job);
    return TSV_OK;
  }

  if (suits_padding(&job)) return ISA(add_padded_rows)(call, &job);

  regime chosen = choose_regime(call, &job, 0);
  terms_bound bound = {0};
  if ((chosen == DIRECT_ELEMENTS || chosen == DIRECT_ROWS) && is_float(kind) &&
      plan->index.count > RUN) {
    TSV_TRY(ISA(bound_terms)(call, &job.index, &bound));
    chosen = choose_regime(call, &job, bound.most);
  }
  if (chosen != ACCUMULATED_LINE && bound.total != plan->index.count)
    TSV_TRY(ISA(check_indices)(call, &job.index));
  switch (chosen) {
  case DIRECT_ELEMENTS: ISA(add_direct_elements)(call, &job); return TSV_OK;
  case DIRECT_ROWS: return ISA(add_direct_rows)(call, &job, false);
  case CARRIED_ROWS: return ISA(add_direct_rows)(call, &job, true);
  case ACCUMULATED_LINE: return ISA(add_accumulated_line)(call, &job);
  case ACCUMULATED_LINES: return ISA(add_accumulated_lines)(call, &job);
  default: return ISA(add_grouped)(call, &job);
  }
}
