/* Measures the CPU back end's float32 exponential and logarithm on every input, against the C
 * library's double ones, for the instruction set that this file is compiled for. */
#define REAL_BITS 32

#include <stdio.h>

#include "vec/exp.h"

/* Errors are relative, in units of FLT_EPSILON. */
static const double ALLOWED_ERROR = 4;
static const double MAY_BE_ZERO_BELOW = 1.42 * FLT_MIN;

typedef struct worst {
  const char *name;
  double error;
  float input;
} worst;

static double error_of(float found, double exact) {
  if (isnan(found) || isnan(exact)) return isnan(found) && isnan(exact) ? 0 : INFINITY;
  if (found == (float)exact && isinf(found)) return 0;
  if (found == 0 && exact < MAY_BE_ZERO_BELOW) return 0;
  return isinf(exact) ? INFINITY : fabs(found - exact) / exact / FLT_EPSILON;
}

static void record(worst *so_far, float input, float found, double exact) {
  const double error = error_of(found, exact);
  if (error <= so_far->error) return;
  so_far->error = error;
  so_far->input = input;
}

int main(void) {
  worst all = {.name = "exp"}, moderate = {.name = "exp, |x| < 16"}, logs = {.name = "log, x >= 1"};
  for (uint64_t first = 0; first <= UINT32_MAX; first += LANES) {
    const vreal inputs = (vreal)(lane_numbers() + (uint32_t)first);
    const vreal exps = vexp(inputs), logarithms = vlog(inputs);
    for (int lane = 0; lane < LANES; lane++) {
      const float x = inputs[lane];
      const double exact = exp((double)x);
      record(&all, x, exps[lane], exact);
      if (fabsf(x) < 16) record(&moderate, x, exps[lane], exact);
      if (!(x < 1) && !isinf(x)) record(&logs, x, logarithms[lane], log((double)x));
    }
  }
  bool passed = true;
  const worst results[] = {all, moderate, logs};
  for (size_t i = 0; i < sizeof results / sizeof *results; i++) {
    printf("%-14s at most %.2f epsilon, at %.9g\n", results[i].name, results[i].error,
           results[i].input);
    passed &= results[i].error <= ALLOWED_ERROR;
  }
  return !passed;
}
