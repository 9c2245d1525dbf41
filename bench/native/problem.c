#include "problem.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { SAMPLES = 7 };
static const double SHORTEST_BATCH = 0.005;
static const DLDevice HOST = {kDLCPU, 0};

void must(tsv_status status) {
  if (status != TSV_OK) {
    fprintf(stderr, "%s\n", tsv_last_error());
    exit(EXIT_FAILURE);
  }
}

int64_t element_count(const DLTensor *tensor) {
  int64_t count = 1;
  for (int axis = 0; axis < tensor->ndim; axis++)
    count *= tensor->shape[axis];
  return count;
}

/* Knuth's 64-bit congruential generator, whose high bits are the good ones. */
static int64_t random_below(int64_t limit) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)(((state >> 32) * (uint64_t)limit) >> 32);
}

/* A matrix, or a vector if `columns` is 0. */
static DLTensor allocated(tsv_dtype dtype, int64_t rows, int64_t columns) {
  DLTensor tensor;
  must(tsv_tensor_alloc(HOST, dtype, columns ? 2 : 1, (int64_t[]){rows, columns}, &tensor));
  return tensor;
}

static DLTensor random_values(int64_t rows, int64_t columns) {
  DLTensor tensor = allocated(TSV_FLOAT32, rows, columns);
  float *values = tensor.data;
  for (int64_t i = element_count(&tensor); i-- > 0;)
    values[i] = (float)(random_below(255) - 127) / 128;
  return tensor;
}

static DLTensor random_indices(int64_t count, int64_t limit) {
  DLTensor tensor = allocated(TSV_INT64, count, 0);
  for (int64_t i = 0; i < count; i++)
    ((int64_t *)tensor.data)[i] = random_below(limit);
  return tensor;
}

static DLTensor random_mask(int64_t rows, int64_t columns, int64_t *selected) {
  DLTensor tensor = allocated(TSV_BOOL, rows, columns);
  bool *mask = tensor.data;
  *selected = 0;
  for (int64_t i = 0; i < rows * columns; i++) {
    mask[i] = random_below(2);
    *selected += mask[i];
  }
  return tensor;
}

/* One row of Y and of the inputs after it, computed in double precision. */
static void derive_row(const problem *p, int64_t row) {
  const float *x = (float *)p->tensors[X].data + row * p->columns;
  const float *grad = (float *)p->tensors[GRAD].data + row * p->columns;
  float *y = (float *)p->tensors[Y].data + row * p->columns;
  float *probs = (float *)p->tensors[PROBS].data + row * p->columns;
  float *stats = (float *)p->tensors[STATS].data + row * 3;
  double max = -INFINITY, total = 0, grad_sum = 0, grad_mean = 0;
  for (int64_t i = 0; i < p->columns; i++)
    max = x[i] > max ? x[i] : max;
  for (int64_t i = 0; i < p->columns; i++) {
    total += exp(x[i] - max);
    grad_sum += grad[i];
  }
  const double log_total = max + log(total);
  for (int64_t i = 0; i < p->columns; i++) {
    y[i] = (float)(x[i] - log_total);
    probs[i] = (float)exp(x[i] - log_total);
    grad_mean += (double)probs[i] * grad[i];
  }
  stats[0] = (float)max;
  stats[1] = (float)total;
  stats[2] = NAN;
  ((float *)p->tensors[GRAD_SUM].data)[row] = (float)grad_sum;
  ((float *)p->tensors[GRAD_MEAN].data)[row] = (float)grad_mean;
}

problem problem_on_host(int64_t rows, int64_t columns) {
  problem p = {.rows = rows, .columns = columns};
  DLTensor *t = p.tensors;
  int64_t selected;
  t[X] = random_values(rows, columns);
  t[GRAD] = random_values(rows, columns);
  t[MASK] = random_mask(rows, columns, &selected);
  t[PACKED] = random_values(selected, 0);
  t[BIAS] = random_values(columns, 0);
  t[INDEX] = random_indices(rows, rows);
  t[TARGET] = random_indices(rows, columns);
  t[Y] = allocated(TSV_FLOAT32, rows, columns);
  t[PROBS] = allocated(TSV_FLOAT32, rows, columns);
  t[STATS] = allocated(TSV_FLOAT32, rows, 3);
  t[GRAD_SUM] = allocated(TSV_FLOAT32, rows, 0);
  t[GRAD_MEAN] = allocated(TSV_FLOAT32, rows, 0);
  t[OUT] = allocated(TSV_FLOAT32, rows, columns);
  t[OUT_PACKED] = allocated(TSV_FLOAT32, selected, 0);
  t[OUT_COLUMNS] = allocated(TSV_FLOAT32, columns, 0);
  t[OUT_ROWS] = allocated(TSV_FLOAT32, rows, 0);
  for (int64_t row = 0; row < rows; row++)
    derive_row(&p, row);
  return p;
}

problem problem_copied_to(DLDevice device, const problem *host) {
  problem p = *host;
  for (role r = 0; r < ROLES; r++) {
    const DLTensor *from = &host->tensors[r];
    const tsv_dtype dtype = tsv_dtype_from_dlpack(from->dtype);
    must(tsv_tensor_alloc(device, dtype, from->ndim, from->shape, &p.tensors[r]));
    if (r < OUT) must(tsv_copy(NULL, from, &p.tensors[r]));
  }
  return p;
}

void problem_free(problem *p) {
  for (role r = 0; r < ROLES; r++)
    tsv_tensor_free(&p->tensors[r]);
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double batch_seconds(const operation *op, const problem *p, int calls) {
  const double start = now();
  for (int i = 0; i < calls; i++)
    must(op->call(NULL, p->tensors));
  must(tsv_synchronize(NULL, p->tensors[X].device));
  return now() - start;
}

static int compare_times(const void *a, const void *b) {
  const double first = *(const double *)a, second = *(const double *)b;
  return (first > second) - (first < second);
}

double seconds_per_call(const operation *op, const problem *p) {
  int calls = 1;
  batch_seconds(op, p, calls); /* the first call loads code and touches new pages */
  while (batch_seconds(op, p, calls) < SHORTEST_BATCH)
    calls *= 2;
  double samples[SAMPLES];
  for (int i = 0; i < SAMPLES; i++)
    samples[i] = batch_seconds(op, p, calls) / calls;
  qsort(samples, SAMPLES, sizeof *samples, compare_times);
  return samples[SAMPLES / 2];
}
