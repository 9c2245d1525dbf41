/* What map.h can compute for an element. */
#ifndef TSV_CPU_SOFTMAX_FORMULA_H
#define TSV_CPU_SOFTMAX_FORMULA_H

#include "common/base.h"

/* With the factors a, b, c and d of the element's row, and z = (x - a) * c. */
typedef enum formula {
  TIMES,            /* x * a, where x is what KEPT_EXP_SUM has left in the buffer */
  SHIFTED,          /* (x - a) - b */
  GRAD_PLUS_EXP,    /* grad + exp(x) * a */
  X_TIMES_GRAD,     /* x * (grad - a) */
  EXP_TIMES,        /* exp(z) * b */
  EXP_TIMES_LINEAR, /* exp(z) * (b + z * d) */
} formula;

enum { FACTORS = 4 };

ALWAYS_INLINE bool reads_grad(formula kind) {
  return kind == GRAD_PLUS_EXP || kind == X_TIMES_GRAD;
}

ALWAYS_INLINE int factors_of(formula kind) {
  return kind == TIMES || reads_grad(kind) ? 1 : kind == SHIFTED ? 2 : kind == EXP_TIMES ? 3 : 4;
}

#endif
