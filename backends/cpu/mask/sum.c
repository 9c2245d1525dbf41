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
  SHORT_LINE = 8,
  /* Without a mask, a dense last axis this short is added up to make each term of a line. */
  SHORTEST_RUN = 4,
  LONGEST_RUN = 128,
  RUN_LINE_TERMS = 8 << 10,
  /* Lines up to this length are taken several at a time, as one patch. */
  BATCHED_LINE = 128,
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
  int64_t batch; /* how many lines may be taken at once */
  bool plain;    /* dense lines that only add to `sum` */
  int64_t run;   /* the terms behind each place of a line */

  output sum, rest;
  /* Every `period` lines are cut into `period_pieces` pieces, all but the last of `piece_lines`. */
  int64_t period, period_pieces, piece_lines;
} job;

/* ---- Lines ----------------------------------------------------------------------------------- */

typedef struct worker {
  cursor place;
  inlet terms_room, mask_room;
  tally sum, rest;
  _Alignas(CACHE_LINE) char buffers[3][TALLY_BYTES];
} worker;

static int64_t length_at(const job *work, const cursor *place) {
  return min64(work->line_length, work->cut_extent - place->at[work->cut_axis] * work->line_length);
}

ALWAYS_INLINE void select_singly(char *out, line from, int64_t begin, int64_t end, int width) {
  for (int64_t i = begin; i < end; i++) {
    uint64_t term = 0;
    memcpy(&term, from.terms + i * width, (size_t)width);
    term &= -(uint64_t)((from.mask[i] != 0) == from.wanted);
    memcpy(out + i * width, &term, (size_t)width);
  }
}

/* Only whole cache lines are streamed. */
ALWAYS_INLINE void select_terms(char *out, line from, bool stream, int width) {
  const int64_t begin = stream ? min64(bytes_to_line(out) / width, from.length) : 0;
  const int64_t end =
      begin + ((from.length - begin) & -((stream ? CACHE_LINE : VEC_BYTES) / width));
  select_singly(out, from, 0, begin, width);
  for (int64_t i = begin; i < end; i += VEC_BYTES / width) {
    prefetch_next(&from, i, VEC_BYTES / width, width);
    const vu32 terms = bits_load(from.terms + i * width, VEC_BYTES);
    const vbytes kept = (vbytes)keep_wanted(terms, from.mask + i, from.wanted, width);
    stream ? bytes_stream(out + i * width, kept) : bytes_store(out + i * width, kept);
  }
  select_singly(out, from, end, from.length, width);
}

/* Writes the terms that count, and zeros for the others; without terms, only zeros. */
static void write_selection(const job *work, worker *self, line *from, const patch *to,
                            extent size) {
  static const char zero[sizeof(uint64_t)];
  const int width = work->width;
  if (!from->mask) {
    if (from->terms != to->at)
      copy_run(to->at, to->column_step, from->terms ? from->terms : zero, from->terms ? width : 0,
               from->length, width, work->stream);
    return;
  }
  from->length = area(size);
  char *dense = begin_write(to, self->buffers[2], size, width, false);
  const bool stream = work->stream && dense == to->at;
  switch (width) {
  case 1: select_terms(dense, *from, stream, 1); break;
  case 2: select_terms(dense, *from, stream, 2); break;
  case 4: select_terms(dense, *from, stream, 4); break;
  default: select_terms(dense, *from, stream, 8);
  }
  end_write(to, dense, size, width, false);
}

ALWAYS_INLINE patch lines_at(const job *work, const cursor *place, int k) {
  char *at = work->start[k] ? work->start[k] + place->offset[k] : NULL;
  return (patch){at, work->strides[k][work->lines.rank - 1], work->step[k]};
}

/* Moves on by `count` lines, which lie along the innermost axis. */
static void pass_lines(const job *work, cursor *place, int64_t count) {
  const int inner = work->lines.rank - 1;
  place->at[inner] += count - 1;
  for (int k = 0; k < OPERANDS; k++)
    place->offset[k] += (count - 1) * work->strides[k][inner];
  cursor_next(place, &work->lines, OPERANDS);
}

OUT_OF_LINE void take_any_lines(const job *work, worker *self, int64_t count) {
  const extent size = {count, length_at(work, &self->place)};
  const patch terms = lines_at(work, &self->place, TERMS),
              mask = lines_at(work, &self->place, MASK);
  const patch rest = lines_at(work, &self->place, REST);
  const int64_t terms_offset = self->place.offset[TERMS], mask_offset = self->place.offset[MASK];
  pass_lines(work, &self->place, count);
  line from = {.length = size.columns,
               .wanted = work->sum_masked,
               .terms_step = size.columns * work->width,
               .mask_step = size.columns,
               .terms_ahead = self->place.offset[TERMS] - terms_offset,
               .mask_ahead = self->place.offset[MASK] - mask_offset};
  if (work->stream)
    prefetch_stream_ends(work->start[REST], self->place.offset[REST], area(size) * work->width);

  bool to_sum = true, to_rest = false;
  if (mask.at) {
    if (mask.column_step || count > 1) from.mask = read_dense(&self->mask_room, &mask, size, 1);
    to_sum = from.mask || (*mask.at != 0) == work->sum_masked;
    to_rest = rest.at && (from.mask || !to_sum);
  }
  if (to_sum || to_rest) from.terms = read_dense(&self->terms_room, &terms, size, work->width);

  from.prefetch_shift = from.mask && to_rest && count == 1;
  if (to_sum) ISA(tally_add)(&self->sum, work->dtype, &from, count);
  if (from.prefetch_shift) from.terms_ahead += size.columns * work->width / 2;
  from.wanted = !from.wanted;
  if (!to_rest) from.terms = NULL;
  if (work->selects)
    write_selection(work, self, &from, &rest, size);
  else if (to_rest)
    ISA(tally_add)(&self->rest, work->dtype, &from, count);
}

OUT_OF_LINE void take_line_of_runs(const job *work, worker *self) {
  const line runs = {.terms = work->start[TERMS] + self->place.offset[TERMS],
                     .length = work->run,
                     .terms_step = work->step[TERMS],
                     .terms_ahead = work->step[TERMS]};
  const line sums = {.terms = self->buffers[0], .length = length_at(work, &self->place)};
  ISA(sum_each_line)(work->dtype, &runs, sums.length, self->buffers[0]);
  ISA(tally_add)(&self->sum, sum_kind(work->dtype), &sums, 1);
  pass_lines(work, &self->place, 1);
}

static void take_plain_lines(const job *work, worker *self, int64_t count) {
  const int64_t offset = self->place.offset[TERMS];
  line first = {.terms = work->start[TERMS] + offset,
                .length = length_at(work, &self->place),
                .terms_step = work->strides[TERMS][work->lines.rank - 1]};
  pass_lines(work, &self->place, count);
  first.terms_ahead = self->place.offset[TERMS] - offset;
  ISA(tally_add)(&self->sum, work->dtype, &first, count);
}

static void take_lines(const job *work, worker *self, int64_t left) {
  const int inner = work->lines.rank - 1;
  for (int64_t count; left > 0; left -= count) {
    count = min64(min64(left, work->batch), work->shape[inner] - self->place.at[inner]);
    if (work->run > 1)
      take_line_of_runs(work, self);
    else if (work->plain)
      take_plain_lines(work, self, count);
    else
      take_any_lines(work, self, count);
  }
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
  if (sum.step == work->width && !work->sum.folded) prefetch_run(sum.at, 0, sum.length * sum.step);
  const bool adds_rest = work->start[REST] && !work->selects;
  const int64_t each = adds_rest ? min64(work->rest.lines, lines) : lines;
  for (int64_t done = 0; done < lines; done += each) {
    destination rest;
    if (adds_rest) rest = begin_tally(work, &work->rest, &self->place, piece, &self->rest);
    take_lines(work, self, each);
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
      ISA(tally_add)(&sums, sums.dtype, &partial, 1);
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
  return elements_in(TALLY_BYTES, sum_width(work->dtype));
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
    for (uint64_t left = axes_of[r]; left; left &= left - 1) {
      const int axis = __builtin_ctzll(left);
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
  work->sum =
      (output){SUM, along != BOTH_KEEP, lines_of[REST_KEEPS] * lines_of[BOTH_ADD], 1, NULL, 0};
  work->rest = (output){REST, along == BOTH_ADD, lines_of[BOTH_ADD], 1, NULL, 0};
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

static tsv_status reserve_parts(const tsv_call *call, const job *work, output *out,
                                int64_t pieces) {
  if (out->parts == 1) return TSV_OK;
  const int64_t sums = out->folded ? 1 : work->line_length;
  out->pitch = round_up(sums * sum_width(work->dtype), CACHE_LINE);
  return call->scratch(call, (size_t)(pieces * out->pitch), (void **)&out->partials);
}

tsv_status ISA(masked_sum)(const tsv_call *call, const void *untyped) {
  const tsv_masked_sum_plan *plan = untyped;
  job work;
  work.dtype = kind_of(plan->dtype);
  work.width = term_width(work.dtype);
  work.sum_masked = plan->sum_masked;
  number_lines(&work, plan);
  size_batches(&work);
  cut_pieces(&work);
  /* In place, the lines are in the cache already. */
  work.stream = work.selects && work.start[REST] != work.start[TERMS] &&
                should_stream(work.lines.count * work.line_length, work.width);

  const int64_t pieces = work.lines.count / work.period * work.period_pieces;
  TSV_TRY(reserve_parts(call, &work, &work.sum, pieces));
  TSV_TRY(reserve_parts(call, &work, &work.rest, pieces));
  tsv_cpu_parallel(call, pieces, work.piece_lines * work.line_length * work.run * work.width,
                   take_pieces, &work);
  merge_parts(call, &work, &work.sum);
  merge_parts(call, &work, &work.rest);
  return TSV_OK;
}
