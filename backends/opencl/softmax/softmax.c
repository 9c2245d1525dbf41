/* The softmax family. A team of work-items holds a row, or a piece of a long one, in registers. Its
 * members are neighbours along the row or, if the axis is not the densest, teams lie across rows.
 */
#include "common/axes.h"
#include "common/format.h"
#include "kernels.h"
#include "softmax/jobs.h"

extern const char log_prob_source[], log_softmax_source[], merge_source[], softmax_source[];

/* Teams that lie across rows leave this many rows side by side, for whole lines of memory. */
enum { ROWS_ABREAST = 32, PIECES_A_MERGER = 8 };

typedef struct row_work {
  variant variant;
  row_job job;
  spill rest;
  int64_t pieces, items;
} row_work;

static bool lies_across(const line *row, const axes *rows, int width) {
  const int64_t along = magnitude(row->strides.of[ROW_X]);
  return along > width && along > magnitude(last_axis(rows)->strides.of[ROW_X]);
}

/* `space` has the rows along axis 0. */
static void seat_teams(row_work *it, int group, axes space) {
  const int lanes = PACKET_BYTES / it->variant.width, held = HELD_PACKETS * lanes;
  const line row = remove_axis(&space, 0);
  const int64_t rows = count_places(&space);
  const bool across = lies_across(&row, &space, it->variant.width);
  const int abreast_log2 = across ? log2_up(smaller(rows, smaller(ROWS_ABREAST, group))) : 0;
  /* Lone work-items along rows would scatter their stores. */
  const int64_t members =
      larger(divide_up(row.extent, held), !across && row.extent > lanes ? 2 : 1);
  const int64_t team_log2 = smaller(log2_up(members), log2_up(group) - abreast_log2);
  const int64_t row_groups = divide_up(rows, group >> team_log2);

  it->pieces = larger(divide_up(row.extent, held << team_log2), 1);
  it->items = row_groups * it->pieces * group;
  it->job = (row_job){.rows = walk_of(&space, &it->rest),
                      .steps = row.strides,
                      .row_count = rows,
                      .length = row.extent,
                      .order = weave_of(across ? row_groups : 1, it->pieces),
                      .team_log2 = team_log2,
                      .across = across,
                      .interleaved = across || row.extent % lanes != 0,
                      .first_row_summary = it->pieces > 1 ? it->pieces * rows : 0};
}

static tsv_status take_summaries(const tsv_call *call, const row_work *it, void **summaries) {
  const int64_t count = it->job.first_row_summary + it->job.row_count;
  return call->scratch(call, (size_t)(count * SUMMARY_NUMBERS * widened(it->variant).width),
                       summaries);
}

static tsv_status merge_pieces(const batch *work, const row_work *it, void *summaries) {
  if (it->pieces == 1) return TSV_OK;
  merge_job job = {.row_count = it->job.row_count,
                   .pieces = it->pieces,
                   .team_log2 =
                       log2_up(smaller(divide_up(it->pieces, PIECES_A_MERGER), work->group))};
  return enqueue(work, &(launch){merge_source, "merge_pieces", widened(it->variant),
                                 job.row_count << job.team_log2, JOB(job), BUFFERS(summaries)});
}

/* Two kernels of one program: the second finishes rows that the first had to cut into pieces. */
typedef struct passes {
  const char *source, *first, *second;
  bool grad_is_one_a_row, out_is_one_a_row;
} passes;

static tsv_status enqueue_passes(const batch *work, const tsv_softmax_plan *plan, passes kernels) {
  const variant stored = computing(plan->out_dtype);
  row_work it = {.variant = computing(plan->dtype)};
  axes space = axes_of(plan->rank, plan->shape);
  set_operand(&space, ROW_X, &plan->x, it.variant.width);
  set_operand(&space, ROW_GRAD, &plan->grad,
              (kernels.grad_is_one_a_row ? widened(it.variant) : it.variant).width);
  set_operand(&space, ROW_MASK, &plan->mask, 1);
  set_operand(&space, ROW_OUT, &plan->out, stored.width);
  seat_teams(&it, work->group, space);
  it.job.format = format_of(it.variant, stored);

  void *summaries = NULL;
  if (it.pieces > 1) TSV_TRY(take_summaries(work->call, &it, &summaries));
  launch pass = {kernels.source,
                 kernels.first,
                 it.variant,
                 it.items,
                 JOB(it.job),
                 &it.rest,
                 BUFFERS(plan->out.handle, plan->x.handle, buffer_of(&plan->grad),
                         buffer_of(&plan->mask), summaries)};
  TSV_TRY(enqueue(work, &pass));
  if (it.pieces == 1) return TSV_OK;
  TSV_TRY(merge_pieces(work, &it, summaries));
  pass.name = kernels.second;
  if (kernels.out_is_one_a_row) pass.items = it.job.row_count;
  return enqueue(work, &pass);
}

static tsv_status run_passes(const tsv_call *call, const void *plan, passes kernels) {
  batch work;
  TSV_TRY(begin_batch(&work, call));
  return end_batch(&work, enqueue_passes(&work, plan, kernels));
}

#define PASSES(program, name) .source = program##_source, .first = #name, .second = "finish_" #name

tsv_status run_log_softmax(const tsv_call *call, const void *plan) {
  return run_passes(call, plan, (passes){PASSES(log_softmax, log_softmax)});
}

tsv_status run_log_softmax_grad(const tsv_call *call, const void *plan) {
  return run_passes(call, plan, (passes){PASSES(log_softmax, log_softmax_grad)});
}

tsv_status run_softmax(const tsv_call *call, const void *plan) {
  return run_passes(call, plan, (passes){PASSES(softmax, softmax)});
}

tsv_status run_softmax_grad(const tsv_call *call, const void *plan) {
  return run_passes(call, plan, (passes){PASSES(softmax, softmax_grad)});
}

tsv_status run_logsumexp(const tsv_call *call, const void *plan) {
  return run_passes(call, plan, (passes){PASSES(softmax, logsumexp), .out_is_one_a_row = true});
}

tsv_status run_logsumexp_grad(const tsv_call *call, const void *plan) {
  return run_passes(call, plan, (passes){PASSES(softmax, softmax), .grad_is_one_a_row = true});
}

/* The job of both directions, and the buffers that both read. */
typedef struct score_work {
  row_work rows;
  score_job job;
  void *logits, *mask, *targets, *temperatures, *record;
} score_work;

/* OpenCL 1.2 promises 1 KB of arguments, of which `score` has the most. */
_Static_assert(sizeof(score_job) + 10 * sizeof(cl_ulong) <= 1024, "the arguments fit");

static void prepare_scoring(score_work *it, batch *work, const tsv_log_prob_plan *plan) {
  const variant of = computing(plan->dtype);
  const int real = widened(of).width, target_width = plan->target_dtype == TSV_INT32 ? 4 : 8;
  axes logits = axes_of(plan->rank, plan->shape), values = logits;
  set_operand(&logits, ROW_X, &plan->logits, of.width);
  set_operand(&logits, ROW_STATS, &plan->stats, real);
  set_operand(&logits, ROW_MASK, &plan->mask, 1);
  set_operand(&logits, ROW_OUT, &plan->logits_grad, of.width);
  set_operand(&values, ROW_TARGET, &plan->target, target_width);
  set_operand(&values, ROW_TEMPERATURE, &plan->temperature, real);
  set_operand(&values, ROW_LOG_PROB, &plan->log_prob, real);
  set_operand(&values, ROW_ENTROPY, &plan->entropy, real);
  remove_axis(&values, 0);

  const bool empty = plan->shape[0] == 0;
  *it = (score_work){.rows.variant = of,
                     .logits = empty ? NULL : plan->logits.handle,
                     .mask = empty ? NULL : buffer_of(&plan->mask),
                     .targets = buffer_of(&plan->target),
                     .temperatures = buffer_of(&plan->temperature)};
  seat_teams(&it->rows, work->group, logits);
  it->job = (score_job){.logits = it->rows.job,
                        .values = walk_of(&values, &it->rows.rest),
                        .temperature = immediate_of(plan->temperature.immediate, real),
                        .weighs = plan->entropy.strides != NULL,
                        .target_width = target_width,
                        .ignores = plan->ignore_index != NULL,
                        .ignore_index = plan->ignore_index ? *plan->ignore_index : 0,
                        .sharded = plan->vocab_start != NULL,
                        .vocab_start = plan->vocab_start ? *plan->vocab_start : 0};
  if (it->targets && !plan->vocab_start) it->record = expect_faults(work, &it->job.sink);
}

static tsv_status target_log_prob(batch *work, const tsv_log_prob_plan *plan) {
  score_work it;
  prepare_scoring(&it, work, plan);
  const row_work *rows = &it.rows;
  void *summaries;
  TSV_TRY(take_summaries(work->call, rows, &summaries));
  TSV_TRY(enqueue(work, &(launch){log_prob_source, "summarise", rows->variant, rows->items,
                                  JOB(it.job), &rows->rest,
                                  BUFFERS(summaries, it.logits, it.mask,
                                          it.job.ignores ? it.targets : NULL, it.temperatures)}));
  TSV_TRY(merge_pieces(work, rows, summaries));
  return enqueue(work, &(launch){log_prob_source, "score", rows->variant, rows->job.row_count,
                                 JOB(it.job), &rows->rest,
                                 BUFFERS(buffer_of(&plan->log_prob), buffer_of(&plan->entropy),
                                         buffer_of(&plan->stats), summaries, it.logits, it.mask,
                                         it.targets, it.temperatures, it.record)});
}

static tsv_status target_log_prob_grad(batch *work, const tsv_log_prob_plan *plan) {
  score_work it;
  prepare_scoring(&it, work, plan);
  const row_work *rows = &it.rows;
  return enqueue(work, &(launch){log_prob_source, "log_prob_grad", rows->variant, rows->items,
                                 JOB(it.job), &rows->rest,
                                 BUFFERS(it.logits ? plan->logits_grad.handle : NULL,
                                         buffer_of(&plan->log_prob), buffer_of(&plan->entropy),
                                         plan->stats.handle, it.logits, it.mask, it.targets,
                                         it.temperatures, it.record)});
}

tsv_status run_target_log_prob(const tsv_call *call, const void *plan) {
  batch work;
  TSV_TRY(begin_batch(&work, call));
  return end_batch(&work, target_log_prob(&work, plan));
}

tsv_status run_target_log_prob_grad(const tsv_call *call, const void *plan) {
  batch work;
  TSV_TRY(begin_batch(&work, call));
  return end_batch(&work, target_log_prob_grad(&work, plan));
}
