/* How work-items hold rows, as assign_rows in softmax.c decides it.
 *
 * Which work-item holds which element fixes the order of a row's sum, and so its bits. For a
 * contiguous row that depends only on its length, its type and the work-group's size. For a strided
 * row it also depends on the strides and the number of rows. It never depends on an address. */
#ifndef ROWS_CL
#define ROWS_CL

#include "softmax/subgroup.cl"

#if WIDTH == 8
#define CHOICE long
#else
#define CHOICE int
#endif

/* One work-item's share of a row. */
typedef struct row_share {
  subgroup subgroup;
  long row, piece;
  bool present;  /* the last group may have more subgroups than rows */
  offsets start; /* of the row */
  long column;   /* of its first element */
  int reach;     /* how much of the piece lies from there on */
} row_share;

INLINE row_share take_row_share(const row_job *job, spill spilled) {
  const int subgroup_log2 = job->subgroup_log2,
            piece_length = HELD_PACKETS * LANES << subgroup_log2;
  const work_coordinates group = decode_work(job->order, group_id(job->grid));
  row_share own = {own_subgroup(subgroup_log2, job->across)};
  own.row = group.place * (GROUP >> subgroup_log2) + own.subgroup.number;
  own.piece = group.position;
  own.present = own.row < job->row_count;
  own.start = locate(&job->rows, spilled, own.present ? own.row : 0).at;
  own.column = own.piece * piece_length + own.subgroup.member * (job->interleaved ? 1 : LANES);
  own.reach = own.present ? clamp(job->length - own.column, 0L, (long)piece_length) : 0;
  return own;
}

INLINE bool leads(const row_share *own) { return own->present && own->subgroup.member == 0; }

/* One of the packets that a work-item holds. */
typedef struct slot {
  offsets at, steps;
  long column;
  int gap_log2, count; /* from lane to lane, in columns */
} slot;

INLINE_ON_GPU slot slot_at(const row_job *job, const row_share *own, int k) {
  const int skipped = k * LANES << (int)job->subgroup_log2;
  const int gap_log2 = job->interleaved ? job->subgroup_log2 : 0;
  const offsets first = advance(own->start, own->column, job->steps), none = {{0}};
  return (slot){advance(first, skipped, job->steps), advance(none, 1 << gap_log2, job->steps),
                own->column + skipped, gap_log2,
                clamp((own->reach - skipped + (1 << gap_log2) - 1) >> gap_log2, 0, LANES)};
}

/* The lanes beyond the row are `filler`. */
INLINE uint4 load_slot(input buffer, int which, slot it, number filler) {
  return load_packet_or(buffer + it.at.of[which], it.steps.of[which], it.count, pack(filler));
}

/* Puts `filler` in the lanes that the optional mask leaves out. */
INLINE numbers leave_out(input mask, slot it, numbers values, number filler) {
  if (!mask) return values;
  const VECTOR(char) flags = load_flags(mask + it.at.of[ROW_MASK], it.steps.of[ROW_MASK], it.count);
  return select(values, (numbers)filler, CONVERT(CHOICE)(flags));
}

INLINE void store_slot(const row_job *job, output out, slot it, numbers values) {
  store_numbers(out + it.at.of[ROW_OUT], it.steps.of[ROW_OUT], it.count, values, job->format);
}

typedef struct held {
  numbers of[HELD_PACKETS];
} held;

/* All loads are under way before any value is used. */
INLINE_ON_GPU held hold(const row_job *job, const row_share *own, input buffer, int which,
                        input mask, number filler) {
  uint4 words[HELD_PACKETS];
  UNROLLED for (int k = 0; k < HELD_PACKETS; k++) {
    words[k] = load_slot(buffer, which, slot_at(job, own, k), filler);
  }
  held values;
  UNROLLED for (int k = 0; k < HELD_PACKETS; k++) {
    values.of[k] = leave_out(mask, slot_at(job, own, k), unpack(words[k]), filler);
  }
  return values;
}

INLINE number add_held(held values) {
  return add_lanes((values.of[0] + values.of[1]) + (values.of[2] + values.of[3]));
}

INLINE_ON_GPU number max_held(held values) {
  const number_lanes lanes = {
      fmax(fmax(values.of[0], values.of[1]), fmax(values.of[2], values.of[3]))};
  number largest = lanes.of[0];
  UNROLLED for (int i = 1; i < LANES; i++) largest = fmax(largest, lanes.of[i]);
  return largest;
}

/* The t of a summary. */
INLINE numbers exponents_of(numbers values, number max, number factor) {
  return (values - (max == MINUS_INFINITY ? 0 : max)) * factor;
}

INLINE global summary *piece_summary(const row_job *job, global summary *summaries,
                                     const row_share *own) {
  return summaries + own->piece * job->row_count + own->row;
}

#endif
