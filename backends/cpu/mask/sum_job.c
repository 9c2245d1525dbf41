#include "mask/sum_job.h"

#include "mask/sum_accumulator.h"

/* What the outputs do along an axis, from the outermost loop to the innermost. */
typedef enum role { BOTH_KEEP, REST_KEEPS, BOTH_ADD, ROLES } role;

enum {
  /* A shorter axis is worth less as a line than a longer one that must be gathered. */
  SHORT_LINE = 8,
  /* Without a mask, a dense last axis this short is added up to make each term of a line. */
  SHORTEST_RUN = 4,
  LONGEST_RUN = 128,
  RUN_LINE_TERMS = 8 << 10,
  /* Lines up to this length are taken several at a time, as one patch. */
  BATCHED_LINE = 256,
  WANTED_PIECES = 128,
  /* A piece is at least this many lines and terms, which keeps the partial sums small. */
  PIECE_LINES = 64,
  PIECE_TERMS = 16 << 10,
};

static role role_of(const tsv_masked_sum_plan *plan, int axis) {
  if (plan->sum.strides[axis] || plan->shape[axis] == 1) return BOTH_KEEP;
  return !plan->rest.strides || plan->rest.strides[axis] ? REST_KEEPS : BOTH_ADD;
}

static int64_t pick_run(const tsv_masked_sum_plan *plan) {
  const int last = plan->rank - 1;
  const bool short_and_dense = plan->shape[last] >= SHORTEST_RUN &&
                               plan->shape[last] <= LONGEST_RUN && stride(&plan->terms, last) == 1;
  const bool plain = !address(&plan->mask) && !address(&plan->rest);
  return last > 0 && short_and_dense && plain && !stride(&plan->sum, last) ? plan->shape[last] : 1;
}

static int pick_line_axis(const int64_t *shape, int rank) {
  for (int axis = rank - 1; axis >= 0; axis--)
    if (shape[axis] >= SHORT_LINE) return axis;
  return rank - 1;
}

static int64_t longest_line(const job *work) {
  return elements_in(ACCUMULATOR_BYTES, sum_width(work->dtype));
}

static void number_lines(job *work, const tsv_masked_sum_plan *plan) {
  const tsv_operand *const operands[] = {&plan->terms, &plan->mask, &plan->sum, &plan->rest};
  work->run = pick_run(plan);
  const int axes = plan->rank - (work->run > 1);
  const int line_axis = pick_line_axis(plan->shape, axes);
  const int widths[] = {work->width, 1, work->width, work->width};
  work->cut_extent = plan->shape[line_axis];
  work->line_length = min64(work->cut_extent, longest_line(work));
  if (work->run > 1) work->line_length = min64(work->line_length, RUN_LINE_TERMS / work->run);
  const int64_t *given[OPERANDS], *strides[OPERANDS];
  for (int k = 0; k < OPERANDS; k++) {
    given[k] = strides_or_zeros(operands[k]->strides);
    work->start[k] = operands[k]->strides ? required_address(operands[k]) : NULL;
    work->step[k] = given[k][line_axis] * widths[k];
    strides[k] = work->strides[k];
  }

  uint64_t axes_of[ROLES] = {0};
  for (int axis = 0; axis < axes; axis++)
    axes_of[role_of(plan, axis)] |= (uint64_t)1 << axis;
  int64_t lines_of[ROLES] = {1, 1, 1};
  int rank = work->cut_axis = 0;
  for (role r = BOTH_KEEP; r < ROLES; r++) {
    for (uint64_t left = axes_of[r]; left;) {
      /* An axis that makes one line goes first, so that lines can be batched along the others. */
      const bool is_whole = left >> line_axis & 1 && work->line_length == work->cut_extent;
      const int axis = is_whole ? line_axis : __builtin_ctzll(left);
      left &= ~((uint64_t)1 << axis);
      const int64_t unit = axis == line_axis ? work->line_length : 1;
      if (axis == line_axis) work->cut_axis = rank;
      work->shape[rank] = ceil_div(plan->shape[axis], unit);
      for (int k = 0; k < OPERANDS; k++)
        work->strides[k][rank] = given[k][axis] * widths[k] * unit;
      lines_of[r] *= work->shape[rank++];
    }
  }
  work->lines = walk_axes(work->shape, 0, rank, OPERANDS, strides);

  const role along = role_of(plan, line_axis);
  work->sum = (output){
      SUM, along != BOTH_KEEP, lines_of[REST_KEEPS] * lines_of[BOTH_ADD], 1, NULL, 0, false};
  work->rest = (output){REST, along == BOTH_ADD, lines_of[BOTH_ADD], 1, NULL, 0, false};
  work->selects = work->start[REST] && !work->rest.folded && work->rest.lines == 1;
}

static void size_batches(job *work) {
  work->plain = !work->start[MASK] && !work->start[REST] && work->step[TERMS] == work->width;
  const bool alike = work->cut_axis != work->lines.rank - 1 && work->run == 1;
  if (alike && work->plain)
    work->batch = INT64_MAX;
  else if (alike && work->line_length <= BATCHED_LINE)
    work->batch = longest_line(work) / work->line_length;
  else
    work->batch = 1;
}

/* A piece holds whole totals of `rest` if those are small enough, and else part of one. */
static void cut_pieces(job *work) {
  work->period = work->piece_lines = work->sum.lines;
  work->period_pieces = 1;
  if (work->sum.lines < 2 * PIECE_LINES) return;
  const int64_t lines =
      max64(max64(PIECE_LINES, PIECE_TERMS / work->line_length), work->lines.count / WANTED_PIECES);
  if (lines < work->rest.lines) {
    work->period = work->rest.lines;
    work->piece_lines = lines;
    work->period_pieces = work->rest.parts = ceil_div(work->period, lines);
  } else {
    work->piece_lines = min64(work->period, lines - lines % work->rest.lines);
    work->period_pieces = ceil_div(work->period, work->piece_lines);
  }
  work->sum.parts = work->sum.lines / work->period * work->period_pieces;
}

void ISA(prepare_sum)(job *work, const tsv_masked_sum_plan *plan) {
  work->dtype = kind_of(plan->dtype);
  work->width = term_width(work->dtype);
  work->sum_masked = plan->sum_masked;
  number_lines(work, plan);
  size_batches(work);
  cut_pieces(work);
  /* In place, the lines are in the cache already. */
  work->stream = work->selects && work->start[REST] != work->start[TERMS] &&
                 should_stream(work->lines.count * work->line_length, work->width);
  /* The terms, at least twice as many, would push these sums out of the cache. */
  const int64_t sums = work->lines.count / work->sum.lines * work->line_length;
  work->sum.stream = !work->sum.folded && work->sum.parts == 1 &&
                     work->line_length * work->width >= LONG_RUN_BYTES &&
                     should_stream(sums, 2 * work->width);
}
