/* masked_sum: both outputs in one pass over the terms.
 *
 * One axis is cut into lines, which vectors run along. The lines are numbered so that those of one
 * `sum` follow each other, and among them those of one `rest`. Where there are few sums, each is
 * cut into pieces, whose partial sums are added in a second step. The cuts follow from the shape
 * alone, so the bits do not depend on the threads. */
#include "common/walk.h"
#include "copy/patch.h"
#include "kernels.h"
#include "mask/sum_tally.h"

enum { TERMS, MASK, SUM, REST, OPERANDS };

/* What the outputs do along an axis, from the outermost loop to the innermost. */
typedef enum role { BOTH_KEEP, REST_KEEPS, BOTH_ADD, ROLES } role;

enum {
  /* A shorter axis is worth less as a line than a longer one that must be gathered. */
  SHORT_LINE = 16,
  WANTED_PIECES = 128,
  /* A piece is at least this many lines and terms, which keeps the partial sums small. */
  PIECE_LINES = 64,
  PIECE_TERMS = 16 << 10,
};

/* The totals of `sum` or of `rest`, each of which takes `lines` consecutive lines. */
typedef struct output {
  int operand;
  bool folded; /* it adds along a line too */
  int64_t lines;
  int64_t parts;  /* of each total; with one, totals go straight to the operand */
  char *partials; /* `pitch` bytes for each part of each total */
  int64_t pitch;
} output;

typedef struct job {
  tsv_dtype dtype;
  int width;
  bool sum_masked, selects, stream;
  char *start[OPERANDS];
  int64_t step[OPERANDS]; /* bytes along a line */

  walk lines; /* with strides in bytes */
  int64_t shape[TSV_MAX_PLAN_RANK], strides[OPERANDS][TSV_MAX_PLAN_RANK];
  int cut_axis; /* counts the lines that an axis of `cut_extent` is cut into */
  int64_t cut_extent, line_length;

  output sum, rest;
  /* Every `period` lines are cut into `period_pieces` pieces, all but the last of `piece_lines`. */
  int64_t period, period_pieces, piece_lines;
} job;

/* ---- One line -------------------------------------------------------------------------------- */

typedef struct worker {
  cursor place;
  inlet terms_room, mask_room;
  tally sum, rest;
  _Alignas(CACHE_LINE) char buffers[3][TALLY_BYTES];
} worker;

static int64_t length_at(const job *work, const cursor *place) {
  return min64(work->line_length, work->cut_extent - place->at[work->cut_axis] * work->line_length);
}

ALWAYS_INLINE void select_terms(char *out, line from, int width) {
  const int lanes = VEC_BYTES / width;
  const vbytes zero = {0};
  int64_t i = 0;
  for (; from.wanted && i + lanes <= from.length; i += lanes)
    bytes_store(out + i * width,
                bytes_select(from.mask + i, bytes_load(from.terms + i * width), zero, width));
  for (; i + lanes <= from.length; i += lanes)
    bytes_store(out + i * width,
                bytes_select(from.mask + i, zero, bytes_load(from.terms + i * width), width));
  const char *const choices[] = {(const char *)&zero, from.terms};
  for (; i < from.length; i++) {
    const bool kept = (from.mask[i] != 0) == from.wanted;
    memmove(out + i * width, choices[kept] + kept * i * width, (size_t)width);
  }
}

/* Writes the terms that count, and zeros for the others; without terms, only zeros. */
static void write_selection(const job *work, worker *self, const line *from, char *out) {
  static const char zero[sizeof(uint64_t)];
  const int width = work->width;
  if (!from->mask) {
    if (from->terms != out)
      copy_run(out, work->step[REST], from->terms ? from->terms : zero, from->terms ? width : 0,
               from->length, width, work->stream);
    return;
  }
  const patch to = {out, 0, work->step[REST]};
  const extent size = {1, from->length};
  char *dense = begin_write(&to, self->buffers[2], size, width, work->stream);
  switch (width) {
  case 1: select_terms(dense, *from, 1); break;
  case 2: select_terms(dense, *from, 2); break;
  case 4: select_terms(dense, *from, 4); break;
  default: select_terms(dense, *from, 8);
  }
  end_write(&to, dense, size, width, work->stream);
}

static void take_line(const job *work, worker *self) {
  const extent size = {1, length_at(work, &self->place)};
  int64_t offset[OPERANDS];
  memcpy(offset, self->place.offset, sizeof offset);
  cursor_next(&self->place, &work->lines, OPERANDS);
  line from = {.length = size.columns,
               .wanted = work->sum_masked,
               .terms_ahead = self->place.offset[TERMS] - offset[TERMS],
               .mask_ahead = self->place.offset[MASK] - offset[MASK]};

  bool to_sum = true, to_rest = false;
  if (work->start[MASK]) {
    const patch mask = {work->start[MASK] + offset[MASK], 0, work->step[MASK]};
    if (mask.column_step) from.mask = read_dense(&self->mask_room, &mask, size, 1);
    to_sum = from.mask || (*mask.at != 0) == work->sum_masked;
    to_rest = work->start[REST] && (from.mask || !to_sum);
  }
  const patch terms = {work->start[TERMS] + offset[TERMS], 0, work->step[TERMS]};
  if (to_sum || to_rest) from.terms = read_dense(&self->terms_room, &terms, size, work->width);

  if (to_sum) ISA(tally_add)(&self->sum, work->dtype, &from);
  from.wanted = !from.wanted;
  if (!to_rest) from.terms = NULL;
  if (work->selects)
    write_selection(work, self, &from, work->start[REST] + offset[REST]);
  else if (to_rest)
    ISA(tally_add)(&self->rest, work->dtype, &from);
}

/* ---- Pieces ---------------------------------------------------------------------------------- */

/* Where a tally's result goes. */
typedef struct destination {
  tsv_dtype dtype;
  int64_t length, step;
  char *at;
} destination;

static destination total_at(const job *work, const output *out, const cursor *place) {
  const int k = out->operand;
  return (destination){work->dtype, length_at(work, place), work->step[k],
                       work->start[k] + place->offset[k]};
}

static void finish(tally *sums, const destination *to) {
  ISA(tally_finish)(sums, to->dtype, to->length, to->at, to->step);
}

/* Parts and pieces are numbered alike. */
static destination begin_tally(const job *work, const output *out, const cursor *place,
                               int64_t piece, tally *sums) {
  destination to = total_at(work, out, place);
  ISA(tally_start)(sums, work->dtype, out->folded, to.length);
  if (out->parts > 1)
    to = (destination){sums->dtype, to.length, term_width(sums->dtype),
                       out->partials + piece * out->pitch};
  return to;
}

static void take_piece(const job *work, worker *self, int64_t piece, int64_t lines) {
  const destination sum = begin_tally(work, &work->sum, &self->place, piece, &self->sum);
  const bool adds_rest = work->start[REST] && !work->selects;
  const int64_t run = adds_rest ? min64(work->rest.lines, lines) : lines;
  for (int64_t done = 0; done < lines; done += run) {
    destination rest;
    if (adds_rest) rest = begin_tally(work, &work->rest, &self->place, piece, &self->rest);
    for (int64_t i = 0; i < run; i++)
      take_line(work, self);
    if (adds_rest) finish(&self->rest, &rest);
  }
  finish(&self->sum, &sum);
}

static void take_pieces(int64_t begin, int64_t end, void *arg) {
  const job *work = arg;
  worker self;
  self.terms_room = (inlet){.buffer = self.buffers[0]};
  self.mask_room = (inlet){.buffer = self.buffers[1]};
  int64_t done = begin % work->period_pieces * work->piece_lines;
  cursor_seek(&self.place, &work->lines, OPERANDS,
              begin / work->period_pieces * work->period + done);
  for (int64_t piece = begin; piece < end; piece++) {
    const int64_t lines = min64(work->piece_lines, work->period - done);
    take_piece(work, &self, piece, lines);
    done = done + lines == work->period ? 0 : done + lines;
  }
  finish_stream(work->stream);
}

typedef struct merging {
  const job *work;
  const output *out;
} merging;

static void merge_totals(int64_t begin, int64_t end, void *arg) {
  const job *work = ((const merging *)arg)->work;
  const output *out = ((const merging *)arg)->out;
  tally sums;
  cursor place;
  for (int64_t total = begin; total < end; total++) {
    cursor_seek(&place, &work->lines, OPERANDS, total * out->lines);
    const destination to = total_at(work, out, &place);
    ISA(tally_start)(&sums, work->dtype, out->folded, to.length);
    for (int64_t part = total * out->parts; part < (total + 1) * out->parts; part++) {
      const line partial = {.terms = out->partials + part * out->pitch,
                            .length = out->folded ? 1 : to.length};
      ISA(tally_add)(&sums, sums.dtype, &partial);
    }
    finish(&sums, &to);
  }
}

static void merge_parts(const tsv_call *call, const job *work, const output *out) {
  if (out->parts > 1)
    tsv_cpu_parallel(call, work->lines.count / out->lines, out->parts * out->pitch, merge_totals,
                     &(merging){work, out});
}

/* ---- Planning -------------------------------------------------------------------------------- */

static role role_of(const tsv_masked_sum_plan *plan, int axis) {
  if (stride(&plan->sum, axis) || plan->shape[axis] == 1) return BOTH_KEEP;
  return !plan->rest.strides || stride(&plan->rest, axis) ? REST_KEEPS : BOTH_ADD;
}

static int pick_line_axis(const tsv_masked_sum_plan *plan) {
  for (int axis = plan->rank - 1; axis >= 0; axis--)
    if (plan->shape[axis] >= SHORT_LINE) return axis;
  return plan->rank - 1;
}

static void number_lines(job *work, const tsv_masked_sum_plan *plan) {
  const tsv_operand *const operands[] = {&plan->terms, &plan->mask, &plan->sum, &plan->rest};
  const int line_axis = pick_line_axis(plan);
  const int widths[] = {work->width, 1, work->width, work->width};
  work->cut_extent = plan->shape[line_axis];
  work->line_length =
      min64(work->cut_extent, elements_in(TALLY_BYTES, term_width(adding_type(work->dtype))));
  const int64_t *strides[OPERANDS];
  for (int k = 0; k < OPERANDS; k++) {
    work->start[k] = address(operands[k]);
    work->step[k] = stride(operands[k], line_axis) * widths[k];
    strides[k] = work->strides[k];
  }

  int64_t lines_of[ROLES] = {1, 1, 1};
  int rank = 0;
  for (role r = BOTH_KEEP; r < ROLES; r++) {
    for (int axis = 0; axis < plan->rank; axis++) {
      if (role_of(plan, axis) != r) continue;
      const int64_t unit = axis == line_axis ? work->line_length : 1;
      if (axis == line_axis) work->cut_axis = rank;
      work->shape[rank] = ceil_div(plan->shape[axis], unit);
      for (int k = 0; k < OPERANDS; k++)
        work->strides[k][rank] = stride(operands[k], axis) * widths[k] * unit;
      lines_of[r] *= work->shape[rank++];
    }
  }
  work->lines = walk_axes(work->shape, 0, rank, OPERANDS, strides);

  const role along = role_of(plan, line_axis);
  work->sum =
      (output){SUM, along != BOTH_KEEP, lines_of[REST_KEEPS] * lines_of[BOTH_ADD], 1, NULL, 0};
  work->rest = (output){REST, along == BOTH_ADD, lines_of[BOTH_ADD], 1, NULL, 0};
  work->selects = work->start[REST] && !work->rest.folded && work->rest.lines == 1;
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

static tsv_status reserve_parts(const tsv_call *call, const job *work, output *out,
                                int64_t pieces) {
  if (out->parts == 1) return TSV_OK;
  const int64_t sums = out->folded ? 1 : work->line_length;
  out->pitch = round_up(sums * term_width(adding_type(work->dtype)), CACHE_LINE);
  return call->scratch(call, (size_t)(pieces * out->pitch), (void **)&out->partials);
}

tsv_status ISA(masked_sum)(const tsv_call *call, const void *untyped) {
  const tsv_masked_sum_plan *plan = untyped;
  job work;
  work.dtype = term_type(plan->dtype);
  work.width = term_width(work.dtype);
  work.sum_masked = plan->sum_masked;
  number_lines(&work, plan);
  cut_pieces(&work);
  /* In place, the lines are in the cache already. */
  work.stream = work.selects && work.start[REST] != work.start[TERMS] &&
                should_stream(work.lines.count * work.line_length, work.width);

  const int64_t pieces = work.lines.count / work.period * work.period_pieces;
  TSV_TRY(reserve_parts(call, &work, &work.sum, pieces));
  TSV_TRY(reserve_parts(call, &work, &work.rest, pieces));
  tsv_cpu_parallel(call, pieces, work.piece_lines * work.line_length * work.width, take_pieces,
                   &work);
  merge_parts(call, &work, &work.sum);
  merge_parts(call, &work, &work.rest);
  return TSV_OK;
}
