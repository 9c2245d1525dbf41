/* Kernels, compiled on first use and kept for the process. */
#ifndef TSV_OPENCL_RUNTIME_PROGRAM_H
#define TSV_OPENCL_RUNTIME_PROGRAM_H

#include "runtime/queue.h"

/* What a program's elements are. Signed integers add and multiply as unsigned ones do. */
typedef enum element_kind { BITS, BOOLEAN, INTEGER, FLOAT16, BFLOAT16, REAL } element_kind;

/* What a program is compiled for, besides its device. */
typedef struct variant {
  element_kind kind;
  int width;     /* of an element, in bytes */
  int key_width; /* of the numbers in an index plan */
} variant;

/* For kernels that only move elements, and for those that compute with them. */
variant moving(int width);
variant computing(tsv_dtype dtype);

/* The variant for the type in which this one's elements are added. */
variant widened(variant narrow);

typedef struct kernel {
  cl_kernel id;
  pthread_mutex_t lock; /* held from the first clSetKernelArg until the kernel is queued */
} kernel;

/* `source` and `name` live as long as the process. */
tsv_status kernel_for(const tsv_call *call, const queue *user, const char *source, variant of,
                      const char *name, kernel **result);

#endif
