/* One call of each kernel, on tensors that a test owns. */
#ifndef TSV_TESTS_UNIT_WORKLOAD_H
#define TSV_TESTS_UNIT_WORKLOAD_H

#include <tensieve/tensieve.h>

/* Each tensor is a heap block of its own, so that AddressSanitizer guards both its ends. */
typedef struct workload {
  DLTensor x, mask, out;       /* (rows, columns) */
  DLTensor table, table_out;   /* (size, columns) */
  DLTensor index, target;      /* (rows), into the table and into a row */
  DLTensor per_row, stats;     /* (rows) and (rows, 3) */
  DLTensor row_out, stats_out; /* likewise */
  DLTensor plan, plan_out;     /* of the index */
} workload;

/* The inputs depend on the arguments alone. `dtype` is float32 or bfloat16. */
workload open_workload(tsv_dtype dtype, int64_t rows, int64_t columns, int64_t size);
void close_workload(const workload *w);

typedef tsv_status (*workload_call)(const tsv_context *context, const workload *w);
extern const workload_call workload_calls[];
extern const size_t workload_call_count;

/* Sets all outputs to one pattern of bytes, and sums up what they hold. */
void clear_outputs(const workload *w);
uint64_t hash_outputs(const workload *w);

size_t bytes_of(const DLTensor *t);

#endif
