/* Writing each element of a group from its inputs and a few factors of its row. */
#ifndef TSV_CPU_SOFTMAX_MAP_H
#define TSV_CPU_SOFTMAX_MAP_H

#include "softmax/formula.h"
#include "softmax/reduce.h"

/* A shorter line would spend more on its ragged ends than streaming saves. The ends of a
 * 16-bit line cost more, so it must be longer. */
ALWAYS_INLINE bool repays_streaming(int64_t length, int width) {
  return length * width >= (width == 2 ? 1024 : 512);
}

ALWAYS_INLINE vreal evaluate(formula kind, vreal x, vreal grad, const vreal factor[FACTORS]) {
  if (kind == TIMES) return x * factor[0];
  if (kind == SHIFTED) return (x - factor[0]) - factor[1];
  if (kind == GRAD_PLUS_EXP) return vfma(vexp(x), factor[0], grad);
  if (kind == X_TIMES_GRAD) return x * (grad - factor[0]);
  const vreal z = raise_to_underflow((x - factor[0]) * factor[2]);
  return exp_in_range(z) * (kind == EXP_TIMES ? factor[1] : vfma(z, factor[3], factor[1]));
}

typedef struct mapper {
  const group *rows;
  formula kind;
  const per_row *factors[FACTORS];
} mapper;

/* What a copy of the loops is specialised by. */
typedef struct variant {
  formula kind;
  tsv_dtype in, out;
} variant;

typedef struct line {
  const char *x, *grad, *mask;
  char *out;
  int64_t x_ahead, grad_ahead;
  bool in_order; /* as bytes_stream() takes it */
  /* The factors of element i are at i & varying. */
  int64_t varying;
  const real *factors[FACTORS];
} line;

ALWAYS_INLINE vreal map_vector(variant v, const line *at, int64_t i, int64_t count) {
  vreal factor[FACTORS];
  for (int k = 0; k < factors_of(v.kind); k++)
    factor[k] = load_as(REAL_DTYPE, at->factors[k] + (i & at->varying), count);
  const int64_t offset = i * float_width(v.in);
  const vreal x = load_as(v.in, at->x + offset, count);
  const vreal grad = reads_grad(v.kind) ? load_as(v.in, at->grad + offset, count) : x;
  const vreal result = evaluate(v.kind, x, grad, factor);
  if (!at->mask) return result;
  return vselect(unmasked_lanes(at->mask + i, count), result,
                 splat(v.kind == SHIFTED ? -INFINITY : 0));
}

ALWAYS_INLINE void map_edge(variant v, const line *at, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; i += LANES) {
    const int64_t count = min64(LANES, end - i);
    store_as(v.out, at->out + i * float_width(v.out), map_vector(v, at, i, count), count);
  }
}

ALWAYS_INLINE void put_bits(char *to, vu32 bits, bool stream, bool in_order) {
  if (stream)
    bytes_stream(to, (vbytes)bits, in_order);
  else
    bits_store(to, bits, MATH_BYTES);
}

typedef struct pair {
  vreal low, high;
} pair;

ALWAYS_INLINE pair map_pair(variant v, const line *at, int64_t i) {
  const int64_t width = float_width(v.in);
  for (int64_t k = 0; k < 2 * LANES * width; k += CACHE_LINE) {
    prefetch(at->x + i * width, at->x_ahead + k);
    if (reads_grad(v.kind)) prefetch(at->grad + i * width, at->grad_ahead + k);
  }
  return (pair){map_vector(v, at, i, LANES), map_vector(v, at, i + LANES, LANES)};
}

ALWAYS_INLINE void put_pair(tsv_dtype dtype, char *out, pair values, bool stream, bool in_order) {
  if (dtype == REAL_DTYPE) {
    put_bits(out, (vu32)values.low, stream, in_order);
    put_bits(out + MATH_BYTES, (vu32)values.high, stream, in_order);
  } else {
    put_bits(out, f32_narrow(dtype, (vf32)values.low, (vf32)values.high), stream, in_order);
  }
}

/* Each pair is stored a step late. Otherwise its rounding would sit in the core's queue for as long
 * as the exponential takes, and keep other work out. */
ALWAYS_INLINE void map_pairs(variant v, const line *at, int64_t begin, int64_t end, bool stream) {
  if (begin == end) return;
  pair ready = map_pair(v, at, begin);
  for (int64_t i = begin + 2 * LANES; i < end; i += 2 * LANES) {
    put_pair(v.out, at->out + (i - 2 * LANES) * float_width(v.out), ready, stream, at->in_order);
    ready = map_pair(v, at, i);
  }
  put_pair(v.out, at->out + (end - 2 * LANES) * float_width(v.out), ready, stream, at->in_order);
}

/* Only whole cache lines are streamed. */
ALWAYS_INLINE void map_line(variant v, const line *at, int64_t length, bool stream) {
  const int64_t width = float_width(v.out);
  const int64_t step = stream ? max64(CACHE_LINE / width, 2 * LANES) : 2 * LANES;
  const int64_t begin = stream ? bytes_to_line(at->out) / width : 0;
  const int64_t end = begin + ((length - begin) & -step);
  map_edge(v, at, 0, begin);
  if (at->mask)
    map_pairs(v, at, begin, end, stream);
  else if (stream)
    map_pairs(v, at, begin, end, true);
  else
    map_pairs(v, at, begin, end, false);
  map_edge(v, at, end, length);
}

/* Prefetches the next tile's line at its first cache line and its last two. map_pair covers only
 * what lies between those, which is too little of a short, unaligned line. */
ALWAYS_INLINE void prefetch_edges(variant v, const line *at, int64_t length) {
  const int64_t last = length * float_width(v.in) - 1;
  if (((uintptr_t)at->x | (uintptr_t)at->out | (uintptr_t)(last + 1)) % CACHE_LINE == 0) return;
  for (int64_t k = 0; k < 3; k++) {
    const int64_t byte = k ? last - (k - 1) * CACHE_LINE : 0;
    prefetch(at->x, at->x_ahead + byte);
    if (reads_grad(v.kind)) prefetch(at->grad, at->grad_ahead + byte);
  }
}

typedef struct mapping {
  tile part;
  const real *factors[FACTORS];
  bool varying; /* by element of a line; otherwise by line */
  bool stream, in_order;
  bool fetches_out; /* since it is large, but its lines are too short to stream */
} mapping;

ALWAYS_INLINE void map_lines(variant v, const mapping *m) {
  const patch *of = m->part.of;
  for (int64_t number = 0; number < m->part.size.rows; number++) {
    line at = {.x = of[X].at + number * of[X].row_step,
               .grad = line_of(&of[GRAD], number),
               .mask = line_of(&of[MASK], number),
               .out = of[OUT].at + number * of[OUT].row_step,
               .x_ahead = m->part.ahead[X],
               .grad_ahead = m->part.ahead[GRAD],
               .in_order = m->in_order,
               .varying = m->varying ? -1 : 0};
    vreal constant[FACTORS];
    for (int k = 0; k < factors_of(v.kind); k++) {
      constant[k] = splat(m->factors[k][m->varying ? 0 : number]);
      at.factors[k] = m->varying ? m->factors[k] : (const real *)&constant[k];
    }
    if (m->varying) prefetch_edges(v, &at, m->part.size.columns);
    const int64_t out_bytes = m->part.size.columns * float_width(v.out);
    if (m->stream) prefetch_stream_ends(at.out, m->part.ahead[OUT], out_bytes);
    if (m->fetches_out) prefetch_run(at.out, m->part.ahead[OUT], out_bytes);
    map_line(v, &at, m->part.size.columns, CAN_STREAM && m->stream);
  }
}

/* The forward result may be wider than its input, and its gradient narrower. */
ALWAYS_INLINE void map_16_bit(formula kind, tsv_dtype half, const job *work, const mapping *m) {
  if ((kind == SHIFTED || kind == EXP_TIMES) && work->out_dtype == TSV_FLOAT32)
    map_lines((variant){kind, half, TSV_FLOAT32}, m);
  else if (kind == TIMES || (reads_grad(kind) && work->dtype == TSV_FLOAT32))
    map_lines((variant){kind, TSV_FLOAT32, half}, m);
  else
    map_lines((variant){kind, half, half}, m);
}

/* Whether the map reads or writes that 16-bit type. TIMES reads the computing type. */
ALWAYS_INLINE bool moves(formula kind, const job *work, tsv_dtype half) {
  return work->out_dtype == half || (kind != TIMES && work->dtype == half);
}

ALWAYS_INLINE void map_by_type(formula kind, const job *work, const mapping *m) {
  if (REAL_BITS == 32 && moves(kind, work, TSV_BFLOAT16))
    map_16_bit(kind, TSV_BFLOAT16, work, m);
  else if (REAL_BITS == 32 && moves(kind, work, TSV_FLOAT16))
    map_16_bit(kind, TSV_FLOAT16, work, m);
  else
    map_lines((variant){kind, REAL_DTYPE, REAL_DTYPE}, m);
}

__attribute__((noinline)) static void map_dense(formula kind, const job *work, const mapping *m) {
  switch (kind) {
  case TIMES: map_by_type(TIMES, work, m); break;
  case SHIFTED: map_by_type(SHIFTED, work, m); break;
  case GRAD_PLUS_EXP: map_by_type(GRAD_PLUS_EXP, work, m); break;
  case X_TIMES_GRAD: map_by_type(X_TIMES_GRAD, work, m); break;
  case EXP_TIMES: map_by_type(EXP_TIMES, work, m); break;
  default: map_by_type(EXP_TIMES_LINEAR, work, m);
  }
}

/* Each row's factors `length` times over, in buffers that begin `gap` vectors apart. The rows of
 * one vector fill `length` vectors. */
ALWAYS_INLINE void repeat_some(const mapper *task, extent size, vreal *out, int64_t gap,
                               int factors) {
  const int words = REAL_BYTES / 4;
  const uint32_t reciprocal = 0xffff / (uint32_t)size.columns + 1;
  for (int64_t v = 0, next = 0; v < vectors_for(size.rows); v++) {
    vu32 factor[FACTORS];
    for (int k = 0; k < factors; k++)
      factor[k] = (vu32)task->factors[k]->lanes[v];
    vu32 row = lane_numbers() / words * reciprocal; /* in units of 2^-16 */
    for (int64_t j = 0; j < size.columns; j++, next++, row += LANES * reciprocal)
      for (int k = 0; k < factors; k++)
        out[k * gap + next] =
            (vreal)bits_permute(factor[k], (row >> 16) * words + lane_numbers() % words);
  }
}

static void repeat_factors(const mapper *task, extent size, vreal *out, int64_t gap) {
  switch (factors_of(task->kind)) {
  case 1: repeat_some(task, size, out, gap, 1); break;
  case 2: repeat_some(task, size, out, gap, 2); break;
  case 3: repeat_some(task, size, out, gap, 3); break;
  default: repeat_some(task, size, out, gap, 4);
  }
}

/* `buffer` has BUFFER_BYTES. */
OUT_OF_LINE void map_tile(const mapper *task, int64_t block, vreal *buffer) {
  const job *work = task->rows->job;
  mapping m;
  tile *part = &m.part;
  cut_tile(part, task->rows, block);
  char *rest = (char *)buffer;
  if (task->kind == TIMES) {
    part->of[X] = (patch){rest, vectors_for(part->size.columns) * MATH_BYTES, REAL_BYTES};
    part->ahead[X] = 0;
    rest += work->tile_bytes;
  } else {
    rest = make_fit(work, part, X, rest);
  }
  rest = make_fit(work, part, MASK, rest);
  make_fit(work, part, GRAD, rest);
  const extent size = part->size;
  const int out_width = work->operands[OUT].width;
  const bool direct = !work->operands[OUT].copied;
  const patch out = part->of[OUT];
  /* The output is never wider than the upstream gradient, so it can go over that. */
  if (!direct) part->of[OUT] = dense_patch(rest, size, out_width);
  if (!direct || work->operands[GRAD].copied) rest += work->tile_bytes;

  const int64_t gap = (uint32_t)work->tile_bytes / MATH_BYTES;
  for (int k = 0; k < factors_of(task->kind); k++)
    m.factors[k] = work->regime == NARROW ? (real *)rest + k * gap * LANES : task->factors[k]->row;
  if (work->regime == NARROW) {
    repeat_factors(task, size, (vreal *)rest, gap);
    part->size = flattened(size);
  }
  m.varying = work->regime != ROWS;
  m.stream = direct && work->stream && repays_streaming(part->size.columns, out_width);
  m.fetches_out = direct && work->stream && !m.stream;
  m.in_order = work->regime != COLUMNS;
  map_dense(task->kind, work, &m);
  if (!direct) ISA(copy_patch)(&out, &part->of[OUT], size, out_width, false);
}

/* Not inlined, so that its buffer and that of reduce_block are never on the stack together. */
OUT_OF_LINE void map_blocks(int64_t begin, int64_t end, void *arg) {
  const mapper *task = arg;
  vreal buffer[BUFFER_BYTES / MATH_BYTES];
  for (int64_t block = begin; block < end; block++)
    map_tile(task, block, buffer);
  if (task->rows->job->sharing_call) stream_fence();
}

/* A masked place gets -inf from SHIFTED, and 0 from the others. */
static void map(mapper *task) {
  const job *work = task->rows->job;
  if (work->sharing_call)
    tsv_cpu_parallel(work->sharing_call, work->blocks, work->span_bytes / work->span_blocks,
                     map_blocks, task);
  else
    map_blocks(0, work->blocks, task);
}

#endif
