/* masked_sum: both outputs in one pass over the terms. */
#include "common/workspace.h"
#include "copy/patch.h"
#include "kernels.h"
#include "mask/chosen.h"
#include "mask/sum_accumulator.h"
#include "mask/sum_job.h"

/* ---- Lines ----------------------------------------------------------------------------------- */

typedef struct worker {
  cursor place;
  input_buffer terms_room, mask_room;
  accumulator sum, rest;
  _Alignas(CACHE_LINE) char buffers[3][ACCUMULATOR_BYTES];
} worker;
ASSERT_FITS_WORKSPACE(worker);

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

ALWAYS_INLINE vbytes select_vector(line from, int64_t i, int width) {
  const vu32 terms = bits_load(from.terms + i * width, VEC_BYTES);
  return (vbytes)keep_wanted(terms, from.mask + i, from.wanted, width);
}

/* For less than a cache line of terms, which are cut out of a whole one if the line has as many. */
ALWAYS_INLINE void select_edge(char *out, line from, int64_t begin, int64_t end, int width) {
  if (begin == end) return;
  const int64_t first = min64(begin, from.length - CACHE_LINE / width);
  if (first < 0) {
    select_singly(out, from, begin, end, width);
    return;
  }
  char around[CACHE_LINE];
  for (int byte = 0; byte < CACHE_LINE; byte += VEC_BYTES)
    bytes_store(around + byte, select_vector(from, first + byte / width, width));
  copy_bytes(out + begin * width, around + (begin - first) * width,
             ((end - begin) * width) & (CACHE_LINE - 1));
}

/* Only whole cache lines are streamed. */
ALWAYS_INLINE void select_terms(char *out, line from, bool stream, int width) {
  const int64_t begin = stream ? min64(bytes_to_line(out) / width, from.length) : 0;
  const int64_t end =
      begin + ((from.length - begin) & -((stream ? CACHE_LINE : VEC_BYTES) / width));
  select_edge(out, from, 0, begin, width);
  for (int64_t i = begin; i < end; i += VEC_BYTES / width) {
    prefetch_next(&from, i, VEC_BYTES / width, width);
    const vbytes kept = select_vector(from, i, width);
    stream ? bytes_stream(out + i * width, kept, true) : bytes_store(out + i * width, kept);
  }
  select_edge(out, from, end, from.length, width);
}

/* Writes the terms that count, and zeros for the others; without terms, only zeros. */
static void write_selection(const job *work, worker *self, line *from, const patch *to,
                            extent size) {
  static const char zero[sizeof(uint64_t)];
  const int width = work->width;
  if (!from->mask) {
    if (!from->terms || work->start[REST] != work->start[TERMS])
      copy_run(to->at, to->column_step, from->terms ? from->terms : zero, from->terms ? width : 0,
               from->length, width, work->stream);
    return;
  }
  from->length = area(size);
  if (work->start[REST] == work->start[TERMS]) { /* in place: take_pieces has zeroed the buffer */
    uint64_t chosen[ACCUMULATOR_BYTES / WORD_BITS + 1];
    ISA(choose_places)(chosen, from->mask, from->length, !from->wanted);
    ISA(copy_chosen)(to, self->buffers[2], chosen, size, width);
    return;
  }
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

/* Masked lines that follow each other, and all go into one number, are added as one line. */
ALWAYS_INLINE void add_dense_lines(accumulator *sums, tsv_dtype dtype, line from, int64_t count) {
  const bool joins = sums->folded && from.mask;
  if (joins) from.length *= count;
  ISA(accumulator_add)(sums, dtype, &from, joins ? 1 : count);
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
  if (to_sum) add_dense_lines(&self->sum, work->dtype, from, count);
  if (from.prefetch_shift) from.terms_ahead += size.columns * work->width / 2;
  from.wanted = !from.wanted;
  if (!to_rest) from.terms = NULL;
  if (work->selects)
    write_selection(work, self, &from, &rest, size);
  else if (to_rest)
    add_dense_lines(&self->rest, work->dtype, from, count);
}

OUT_OF_LINE void take_line_of_runs(const job *work, worker *self) {
  const line runs = {.terms = work->start[TERMS] + self->place.offset[TERMS],
                     .length = work->run,
                     .terms_step = work->step[TERMS],
                     .terms_ahead = work->step[TERMS]};
  const line sums = {.terms = self->buffers[0], .length = length_at(work, &self->place)};
  ISA(sum_each_line)(work->dtype, &runs, sums.length, self->buffers[0]);
  ISA(accumulator_add)(&self->sum, sum_kind(work->dtype), &sums, 1);
  pass_lines(work, &self->place, 1);
}

static void take_plain_lines(const job *work, worker *self, int64_t count) {
  const int64_t offset = self->place.offset[TERMS];
  line first = {.terms = work->start[TERMS] + offset,
                .length = length_at(work, &self->place),
                .terms_step = work->strides[TERMS][work->lines.rank - 1]};
  pass_lines(work, &self->place, count);
  first.terms_ahead = self->place.offset[TERMS] - offset;
  ISA(accumulator_add)(&self->sum, work->dtype, &first, count);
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

/* Where an accumulator's result goes. */
typedef struct destination {
  tsv_dtype dtype;
  int64_t length, step;
  char *at;
  bool stream;
} destination;

static destination total_at(const job *work, const output *out, const cursor *place) {
  const int k = out->operand;
  return (destination){work->dtype, length_at(work, place), work->step[k],
                       work->start[k] + place->offset[k], out->stream};
}

static void finish(accumulator *sums, const destination *to) {
  ISA(accumulator_finish)(sums, to->dtype, to->length, to->at, to->step, to->stream);
}

/* Parts and pieces are numbered alike. */
static destination begin_total(const job *work, const output *out, const cursor *place,
                               int64_t piece, accumulator *sums) {
  destination to = total_at(work, out, place);
  ISA(accumulator_start)(sums, work->dtype, out->folded, to.length);
  if (out->parts > 1)
    to = (destination){sums->dtype, to.length, term_width(sums->dtype),
                       out->partials + piece * out->pitch, false};
  return to;
}

static void take_piece(const job *work, worker *self, int64_t piece, int64_t lines) {
  const destination sum = begin_total(work, &work->sum, &self->place, piece, &self->sum);
  if (sum.stream)
    prefetch_stream_ends(sum.at, 0, sum.length * sum.step);
  else if (sum.step == work->width && !work->sum.folded)
    prefetch_run(sum.at, 0, sum.length * sum.step);
  const bool adds_rest = work->start[REST] && !work->selects;
  const int64_t each = adds_rest ? min64(work->rest.lines, lines) : lines;
  for (int64_t done = 0; done < lines; done += each) {
    destination rest;
    if (adds_rest) rest = begin_total(work, &work->rest, &self->place, piece, &self->rest);
    take_lines(work, self, each);
    if (adds_rest) finish(&self->rest, &rest);
  }
  finish(&self->sum, &sum);
}

static void take_pieces(int64_t begin, int64_t end, void *arg) {
  const job *work = arg;
  worker *self = tsv_cpu_take_workspace();
  self->terms_room = (input_buffer){.buffer = self->buffers[0]};
  self->mask_room = (input_buffer){.buffer = self->buffers[1]};
  if (work->selects && work->start[REST] == work->start[TERMS])
    memset(self->buffers[2], 0,
           (size_t)min64(ACCUMULATOR_BYTES, work->batch * work->line_length * work->width));
  int64_t done = begin % work->period_pieces * work->piece_lines;
  cursor_seek(&self->place, &work->lines, OPERANDS,
              begin / work->period_pieces * work->period + done);
  for (int64_t piece = begin; piece < end; piece++) {
    const int64_t lines = min64(work->piece_lines, work->period - done);
    take_piece(work, self, piece, lines);
    done = done + lines == work->period ? 0 : done + lines;
  }
  tsv_cpu_give_back_workspace(self);
  finish_stream(work->stream || work->sum.stream);
}

typedef struct merging {
  const job *work;
  const output *out;
} merging;

static void merge_totals(int64_t begin, int64_t end, void *arg) {
  const job *work = ((const merging *)arg)->work;
  const output *out = ((const merging *)arg)->out;
  accumulator sums;
  cursor place;
  for (int64_t total = begin; total < end; total++) {
    cursor_seek(&place, &work->lines, OPERANDS, total * out->lines);
    const destination to = total_at(work, out, &place);
    ISA(accumulator_start)(&sums, work->dtype, out->folded, to.length);
    for (int64_t part = total * out->parts; part < (total + 1) * out->parts; part++) {
      const line partial = {.terms = out->partials + part * out->pitch,
                            .length = out->folded ? 1 : to.length};
      ISA(accumulator_add)(&sums, sums.dtype, &partial, 1);
    }
    finish(&sums, &to);
  }
}

static void merge_parts(const tsv_call *call, const job *work, const output *out) {
  if (out->parts > 1)
    tsv_cpu_parallel(call, work->lines.count / out->lines, out->parts * out->pitch, merge_totals,
                     &(merging){work, out});
}

/* ---- The kernel ------------------------------------------------------------------------------ */

static tsv_status reserve_parts(const tsv_call *call, const job *work, output *out,
                                int64_t pieces) {
  if (out->parts == 1) return TSV_OK;
  const int64_t sums = out->folded ? 1 : work->line_length;
  out->pitch = round_up(sums * sum_width(work->dtype), CACHE_LINE);
  return call->scratch(call, (size_t)(pieces * out->pitch), (void **)&out->partials);
}

tsv_status ISA(masked_sum)(const tsv_call *call, const void *untyped) {
  job work;
  ISA(prepare_sum)(&work, untyped);
  const int64_t pieces = work.lines.count / work.period * work.period_pieces;
  TSV_TRY(reserve_parts(call, &work, &work.sum, pieces));
  TSV_TRY(reserve_parts(call, &work, &work.rest, pieces));
  tsv_cpu_parallel(call, pieces, work.piece_lines * work.line_length * work.run * work.width,
                   take_pieces, &work);
  merge_parts(call, &work, &work.sum);
  merge_parts(call, &work, &work.rest);
  return TSV_OK;
}
