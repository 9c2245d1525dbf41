/* These tests do without cmocka, which a machine with a GPU may lack. */
#ifndef TSV_TESTS_OPENCL_SUPPORT_H
#define TSV_TESTS_OPENCL_SUPPORT_H

#include <CL/cl.h>
#include <tensieve/tensieve.h>

#include <stdio.h>
#include <stdlib.h>

enum { EXIT_SKIPPED = 77 };

#define EXPECT(condition) expect(condition, #condition, __FILE__, __LINE__)
#define SUCCEEDS(call) EXPECT((call) == 0)

static inline void expect(bool holds, const char *text, const char *file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: expected %s\nThe last error was: %s\n", file, line, text,
          tsv_last_error());
  exit(EXIT_FAILURE);
}

/* The context that the library's own tensors are in. */
static inline cl_context context_of(DLDevice device) {
  DLTensor tensor;
  cl_context context = NULL;
  SUCCEEDS(tsv_tensor_alloc(device, TSV_UINT8, 0, NULL, &tensor));
  SUCCEEDS(clGetMemObjectInfo(tensor.data, CL_MEM_CONTEXT, sizeof(cl_context), &context, NULL));
  tsv_tensor_free(&tensor);
  return context;
}

static inline cl_device_id id_of(DLDevice device) {
  cl_device_id id = NULL;
  SUCCEEDS(
      clGetContextInfo(context_of(device), CL_CONTEXT_DEVICES, sizeof(cl_device_id), &id, NULL));
  return id;
}

#endif
