/* One set of float32 tensors, and every operation as a call on them. */
#ifndef TENSIEVE_BENCH_PROBLEM_H
#define TENSIEVE_BENCH_PROBLEM_H

#include <tensieve/tensieve.h>

typedef enum role {
  /* Inputs. The random ones are multiples of 1/128 below 1, so that their sums are exact. */
  X,
  GRAD,
  MASK,
  PACKED, /* one value for each selected element */
  BIAS,   /* one value a column */
  INDEX,  /* one row number a row */
  TARGET, /* one column number a row */
  Y,      /* the log-softmax of X */
  PROBS,  /* the softmax of X */
  STATS,
  GRAD_SUM,  /* of each row of GRAD */
  GRAD_MEAN, /* of each row of GRAD, weighted by PROBS */
  /* Outputs. */
  OUT,
  OUT_PACKED,
  OUT_COLUMNS,
  OUT_ROWS,
  ROLES
} role;

typedef struct problem {
  int64_t rows, columns;
  DLTensor tensors[ROLES];
} problem;

/* An element of X, and how many selected elements come before it. */
typedef struct place {
  int64_t row, column, flat, rank;
} place;

typedef struct operation {
  const char *name;
  tsv_status (*call)(const tsv_context *context, const DLTensor *tensors);
  /* Adds what one place contributes to the right outputs, which start at zero. */
  void (*expect)(const problem *host, place at);
  unsigned moves; /* a bit for each role that it reads or writes */
  bool rounds;    /* otherwise its result is exact */
} operation;

/* The first is the plain copy. An entry without a name follows the last. */
extern const operation operations[];

/* Exits with the library's message if a call has failed. */
void must(tsv_status status);

problem problem_on_host(int64_t rows, int64_t columns);
problem problem_copied_to(DLDevice device, const problem *host);
void problem_free(problem *p);

int64_t element_count(const DLTensor *tensor);

/* The median time of a call. */
double seconds_per_call(const operation *op, const problem *p);

#endif
