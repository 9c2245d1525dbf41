/* A tile is transposed a strip of columns at a time into a buffer, and leaves that in whole rows of
 * the output. While it is streamed out, the next tile is prefetched line for line: that keeps reads
 * and writes in flight together, which bursts of either do not. */
#include "common/workspace.h"
#include "copy/tiling.h"
#include "copy/transpose.h"

enum {
  TILE_BYTES = 32 << 10,
  /* A tile with a side shorter than a line is a single strip, or nearly. */
  THIN_TILE_BYTES = 8 << 10,
  OUT_PIECE_BYTES = 256,
  WIDE_OUT_PIECE_BYTES = 4096,
  STRIP_BYTES = 2048,
  TILE_ROOM = 52 << 10,
  STRIP_ROOM = 16 << 10,
  MOST_LINES = TILE_ROOM / CACHE_LINE,
  CACHE_SETS = 64,
  CACHE_WAYS = 8,
};

static void copy_pieces(char *to, int64_t to_step, const char *from, int64_t from_step,
                        int64_t count, int64_t bytes) {
  if (to_step == bytes && from_step == bytes) bytes *= count, count = 1;
  copy_byte_rows(to, to_step, from, from_step, count, bytes);
}

/* ---- Reading --------------------------------------------------------------------------------- */

typedef struct line_list {
  const char **next, **end;
  const char *lines[MOST_LINES];
} line_list;

/* Lists the source addresses to prefetch for a tile. They are a cache line apart, and end at each
 * row's last byte. That may leave out a row's partial first line, which the tile before read. */
static void list_lines(line_list *list, const tiling *job, const tile *here) {
  const char *from = here->at[SOURCE] + here->column * job->width, **end = list->lines;
  stepper rows;
  start_stepper(&rows, &job->side[OUT], here->row, here->size.rows);
  while (rows.left) {
    stretch next = next_stretch(&rows, rows.left);
    int64_t bytes = here->size.columns * job->width;
    if (next.step[SOURCE] == bytes) bytes *= next.count, next.count = 1;
    if (next.count * ceil_div(bytes, CACHE_LINE) > list->lines + MOST_LINES - end) break;
    for (int64_t row = 0; row < next.count; row++) {
      const char *piece = from + next.offset[SOURCE] + row * next.step[SOURCE];
      for (int64_t last = (bytes - 1) & (CACHE_LINE - 1); last < bytes; last += CACHE_LINE) {
        *end++ = piece + last;
        keep_loop_as_written();
      }
    }
  }
  list->next = list->lines;
  list->end = end;
}

/* Whether transposing the tile moves whole vectors only, and so reads nothing outside it. */
static bool fills_vectors(extent size, int64_t width) {
  if (!is_element_width(width) || width == LANE_BYTES) return true;
  if (is_short_axis(size.columns, width)) return size.rows * width % PLANE_STEP == 0;
  if (is_short_axis(size.rows, width)) return size.columns * width % PLANE_STEP == 0;
  return size.rows * width % VEC_BYTES == 0 && size.columns * width % LANE_BYTES == 0;
}

/* The tile as evenly spaced rows: where it lies if that will do, else in `buffer`. */
static patch read_tile(const tiling *job, const tile *here, char *buffer) {
  char *from = here->at[SOURCE] + here->column * job->width;
  const int64_t bytes = here->size.columns * job->width;
  const int64_t pitch = bytes % (2 * CACHE_LINE) ? bytes : bytes + CACHE_LINE;
  stepper rows;
  start_stepper(&rows, &job->side[OUT], here->row, here->size.rows);
  for (char *to = buffer; rows.left;) {
    const stretch next = next_stretch(&rows, rows.left);
    if (next.count == here->size.rows && !job->aliased && fills_vectors(here->size, job->width) &&
        (next.step[SOURCE] == bytes || !is_short_axis(here->size.columns, job->width)))
      return (patch){from + next.offset[SOURCE], next.step[SOURCE], job->width};
    copy_pieces(to, pitch, from + next.offset[SOURCE], next.step[SOURCE], next.count, bytes);
    to += next.count * pitch;
  }
  return (patch){buffer, pitch, job->width};
}

/* ---- Writing --------------------------------------------------------------------------------- */

/* `later` is how far on the same piece of the next strip probably lies. */
ALWAYS_INLINE void stream_piece(char *to, const char *from, int64_t bytes, int64_t later,
                                bool in_order, line_list *ahead) {
  const char **next = ahead->next, **end = ahead->end;
  prefetch_stream_ends(to, later, bytes);
  int64_t done = min64(bytes_to_line(to), bytes);
  if (done) copy_bytes(to, from, done);
  for (; done + CACHE_LINE <= bytes; done += CACHE_LINE) {
    if (next < end) prefetch(*next++, 0);
    stream_line(to + done, from + done, in_order);
  }
  if (done < bytes) {
    if (next < end) prefetch(*next++, 0);
    copy_bytes(to + done, from + done, (bytes - done) % CACHE_LINE);
  }
  ahead->next = next;
}

static void write_strip(const tiling *job, char *to, stepper *columns, const char *strip,
                        int64_t pitch, extent size, line_list *ahead) {
  for (int64_t left = size.columns; left;) {
    stretch next = next_stretch(columns, left);
    char *first = to + next.offset[OUT];
    const int64_t bytes = size.rows * job->width, step = next.step[OUT];
    if (!job->stream)
      copy_pieces(first, step, strip, pitch, next.count, bytes);
    else if (step == bytes && pitch == bytes)
      stream_piece(first, strip, next.count * bytes, size.columns * step, true, ahead);
    else
      for (int64_t i = 0; i < next.count; i++)
        stream_piece(first + i * step, strip + i * pitch, bytes, size.columns * step,
                     are_in_order(step, bytes), ahead);
    strip += next.count * pitch;
    left -= next.count;
  }
}

/* ---- Tiles ----------------------------------------------------------------------------------- */

typedef struct buffers {
  _Alignas(CACHE_LINE) char tile[TILE_ROOM], strip[STRIP_ROOM];
} buffers;
ASSERT_FITS_WORKSPACE(buffers);

static void move_tile(const tiling *job, const tile *here, line_list *ahead, buffers *room) {
  char *strip = room->strip;
  const int64_t width = job->width, columns = here->size.columns;
  const int64_t bytes = here->size.rows * width;
  const int64_t pitch = is_short_axis(columns, width) ? round_up(bytes, PLANE_STEP) : bytes;
  const int64_t unit =
      ceil_div(is_short_axis(here->size.rows, width) ? PLANE_STEP : LANE_BYTES, width);
  const int64_t strip_columns = round_up(max64(1, STRIP_BYTES / bytes), unit);
  const patch from = read_tile(job, here, room->tile);
  stepper to;
  start_stepper(&to, &job->side[SOURCE], here->column, columns);
  for (int64_t column = 0; column < columns; column += strip_columns) {
    const extent size = {here->size.rows, min64(strip_columns, columns - column)};
    ISA(transpose)(strip, pitch, from.at + column * width, from.row_step, size, width);
    write_strip(job, here->at[OUT] + here->row * width, &to, strip, pitch, size, ahead);
  }
}

void ISA(move_staged_tiles)(int64_t begin, int64_t end, void *arg) {
  const tiling *job = arg;
  buffers *room = tsv_cpu_take_workspace();
  line_list ahead;
  tile next = find_tile(job, begin);
  for (int64_t number = begin + 1; number <= end; number++) {
    const tile here = next;
    ahead.next = ahead.end = ahead.lines;
    if (number < end) next = find_tile(job, number);
    if (number < end && job->stream) list_lines(&ahead, job, &next);
    move_tile(job, &here, &ahead, room);
  }
  tsv_cpu_give_back_workspace(room);
  finish_stream(job->stream);
}

static bool rows_alias(const tiling *job) {
  const int64_t step = job->side[OUT].steps[SOURCE][TSV_MAX_PLAN_RANK - 1];
  if (abs64(step) <= CACHE_LINE || job->width > MAX_WIDTH) return false;
  int16_t lines[CACHE_SETS] = {0};
  for (int64_t row = 0; row < job->most.rows; row++)
    if (++lines[(uint64_t)(row * step) / CACHE_LINE % CACHE_SETS] > CACHE_WAYS) return true;
  return false;
}

/* Whether tiles up to this size fit their buffers, with all that transposing them runs over. */
static bool fits_buffers(const tiling *job) {
  const int64_t width = job->width, rows = job->most.rows, columns = job->most.columns;
  const int64_t read_rows =
      is_short_axis(rows, width) ? rows : round_up(rows, ceil_div(VEC_BYTES, width));
  const int64_t pitch = columns * width + (columns * width >= 2 * CACHE_LINE ? CACHE_LINE : 0);
  const int64_t strip_rows = is_short_axis(columns, width) ? columns : ceil_div(LANE_BYTES, width);
  return read_rows * pitch + SPARE_BYTES <= TILE_ROOM &&
         STRIP_BYTES + strip_rows * (rows * width + PLANE_STEP) + 2 * SPARE_BYTES <= STRIP_ROOM;
}

void ISA(shape_staged_tiles)(tiling *job) {
  const int64_t width = job->width;
  const bool thin = min64(job->side[SOURCE].count, job->side[OUT].count) * width < CACHE_LINE;
  /* Pieces that start anywhere in a line have two partial ones to make up for. */
  const bool ragged = job->side[OUT].count * width % CACHE_LINE;
  const int64_t piece = width > MAX_WIDTH      ? WIDE_OUT_PIECE_BYTES
                        : width >= 4 && ragged ? 2 * OUT_PIECE_BYTES
                                               : OUT_PIECE_BYTES;
  const int64_t unit = ceil_div(thin ? max64(CACHE_LINE, PLANE_STEP) : CACHE_LINE, width);
  int64_t elements = (thin ? THIN_TILE_BYTES : TILE_BYTES) / width;
  do {
    job->most = fit_tile(job, elements, piece / width, unit);
    elements /= 2;
  } while (!fits_buffers(job));
  job->aliased = rows_alias(job);
}
