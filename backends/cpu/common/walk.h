/* Stepping several operands through some axes in row-major order. */
#ifndef TSV_CPU_WALK_H
#define TSV_CPU_WALK_H

#include "common/base.h"

enum { WALK_OPERANDS = 4 };

/* Pass `operands` as a constant, and the loops over them unroll. */
typedef struct walk {
  int rank;
  int64_t count;
  const int64_t *shape;
  const int64_t *strides[WALK_OPERANDS];
} walk;

typedef struct cursor {
  int64_t offset[WALK_OPERANDS]; /* in the units of the strides */
  int64_t at[TSV_MAX_PLAN_RANK];
} cursor;

/* NULL strides, as of an absent operand, count as 0. */
ALWAYS_INLINE const int64_t *strides_or_zeros(const int64_t *strides) {
  static const int64_t zeros[TSV_MAX_PLAN_RANK];
  return strides ? strides : zeros;
}

static inline int64_t count_places(const int64_t *shape, int begin, int end) {
  int64_t count = 1;
  for (int axis = begin; axis < end; axis++)
    count *= shape[axis];
  return count;
}

/* The axes [begin, end), which may be none. */
ALWAYS_INLINE walk walk_axes(const int64_t *shape, int begin, int end, int operands,
                             const int64_t *const strides[]) {
  return (walk){end - begin,
                count_places(shape, begin, end),
                shape + begin,
                {strides_or_zeros(strides[0]) + begin,
                 operands > 1 ? strides_or_zeros(strides[1]) + begin : NULL,
                 operands > 2 ? strides_or_zeros(strides[2]) + begin : NULL,
                 operands > 3 ? strides_or_zeros(strides[3]) + begin : NULL}};
}

ALWAYS_INLINE void cursor_seek(cursor *place, const walk *axes, int operands, int64_t number) {
  for (int k = 0; k < operands; k++)
    place->offset[k] = 0;
  for (int axis = axes->rank - 1; axis >= 0; axis--) {
    const int64_t above = number < axes->shape[axis] ? 0 : number / axes->shape[axis];
    place->at[axis] = number - above * axes->shape[axis];
    number = above;
    for (int k = 0; k < operands; k++)
      place->offset[k] += place->at[axis] * axes->strides[k][axis];
  }
}

/* After the last place comes the first again. */
ALWAYS_INLINE void cursor_next(cursor *place, const walk *axes, int operands) {
  for (int axis = axes->rank - 1; axis >= 0; axis--) {
    if (++place->at[axis] < axes->shape[axis]) {
      for (int k = 0; k < operands; k++)
        place->offset[k] += axes->strides[k][axis];
      return;
    }
    place->at[axis] = 0;
    for (int k = 0; k < operands; k++)
      place->offset[k] -= (axes->shape[axis] - 1) * axes->strides[k][axis];
  }
}

#endif
