/* What all of the host's code shares. */
#ifndef TSV_OPENCL_RUNTIME_BASE_H
#define TSV_OPENCL_RUNTIME_BASE_H

#include <CL/cl.h>
#include <tensieve/backend.h>

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Turns what an OpenCL function returned into a status, and a message that says what failed. */
static inline tsv_status checked(const tsv_call *call, cl_int code, const char *step) {
  if (code == CL_SUCCESS) return TSV_OK;
  const bool no_memory = code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_OUT_OF_HOST_MEMORY;
  const tsv_status status = no_memory ? TSV_ERROR_MEMORY : TSV_ERROR_RUNTIME;
  call->fail(call, status, "OpenCL could not %s: %serror %d", step,
             no_memory ? "out of memory, " : "", code);
  return status;
}

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t magnitude(int64_t a) { return a < 0 ? -a : a; }
static inline int64_t divide_up(int64_t a, int64_t b) { return a / b + (a % b != 0); }
static inline int64_t round_up(int64_t a, int64_t b) { return divide_up(a, b) * b; }

/* The least n with 2^n >= value. */
static inline int log2_up(int64_t value) {
  return value <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)value - 1);
}

#endif
