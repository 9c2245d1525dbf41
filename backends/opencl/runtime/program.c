#include "runtime/program.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

variant moving(int width) { return (variant){.kind = BITS, .width = width}; }

variant computing(tsv_dtype dtype) {
  static const variant variants[] = {
      [TSV_BOOL] = {BOOLEAN, 1, 0},      [TSV_INT8] = {INTEGER, 1, 0},
      [TSV_UINT8] = {INTEGER, 1, 0},     [TSV_INT16] = {INTEGER, 2, 0},
      [TSV_UINT16] = {INTEGER, 2, 0},    [TSV_INT32] = {INTEGER, 4, 0},
      [TSV_UINT32] = {INTEGER, 4, 0},    [TSV_INT64] = {INTEGER, 8, 0},
      [TSV_UINT64] = {INTEGER, 8, 0},    [TSV_FLOAT16] = {FLOAT16, 2, 0},
      [TSV_BFLOAT16] = {BFLOAT16, 2, 0}, [TSV_FLOAT32] = {REAL, 4, 0},
      [TSV_FLOAT64] = {REAL, 8, 0}};
  return variants[dtype];
}

variant widened(variant narrow) {
  return narrow.kind == FLOAT16 || narrow.kind == BFLOAT16 ? computing(TSV_FLOAT32) : narrow;
}

/* The program keeps its context alive, so no other context can come to have the same address. */
typedef struct entry {
  struct entry *next;
  cl_context context;
  const device *device;
  const char *source, *name;
  variant of;
  cl_program program;
  kernel kernel;
} entry;

/* Entries are only ever put in front, so a search needs no lock and never waits for a compiler. */
static entry *_Atomic entries;
static pthread_mutex_t compiling = PTHREAD_MUTEX_INITIALIZER;

/* Any kernel of the wanted program if `name` is NULL. */
static entry *find_entry(const entry *wanted, const char *name) {
  for (entry *it = entries; it; it = it->next)
    if (it->source == wanted->source && it->context == wanted->context &&
        it->device == wanted->device && memcmp(&it->of, &wanted->of, sizeof it->of) == 0 &&
        (!name || strcmp(it->name, name) == 0))
      return it;
  return NULL;
}

static tsv_status report_log(const tsv_call *call, const entry *failed, cl_int code) {
  size_t bytes = 0;
  cl_device_id id = failed->device->id;
  clGetProgramBuildInfo(failed->program, id, CL_PROGRAM_BUILD_LOG, 0, NULL, &bytes);
  char *log = calloc(bytes + 1, 1);
  if (log) clGetProgramBuildInfo(failed->program, id, CL_PROGRAM_BUILD_LOG, bytes, log, NULL);
  call->fail(call, TSV_ERROR_RUNTIME, "OpenCL could not compile the kernel %s: error %d: %s",
             failed->name, code, log ? log : "");
  free(log);
  return TSV_ERROR_RUNTIME;
}

static tsv_status build_program(const tsv_call *call, entry *made) {
  static const char *const kinds[] = {"BITS", "BOOLEAN", "INTEGER", "FLOAT16", "BFLOAT16", "REAL"};
  char options[128];
  snprintf(options, sizeof options,
           "-cl-std=CL1.2 -w -DGROUP=%d -DIS_%s -DWIDTH=%d -DKEY_WIDTH=%d%s%s", made->device->group,
           kinds[made->of.kind], made->of.width, made->of.key_width,
           made->device->is_cpu ? " -DON_CPU" : "",
           made->device->keeps_subnormals ? "" : " -DFLUSHES_SUBNORMALS");
  cl_int code;
  made->program = clCreateProgramWithSource(made->context, 1, &made->source, NULL, &code);
  TSV_TRY(checked(call, code, "read a program"));
  code = clBuildProgram(made->program, 1, &made->device->id, options, NULL, NULL);
  return code == CL_SUCCESS ? TSV_OK : report_log(call, made, code);
}

static tsv_status make_kernel(const tsv_call *call, entry *made) {
  const entry *sibling = find_entry(made, NULL);
  if (sibling) {
    made->program = sibling->program;
    clRetainProgram(made->program);
  } else {
    TSV_TRY(build_program(call, made));
  }
  cl_int code;
  made->kernel.id = clCreateKernel(made->program, made->name, &code);
  return checked(call, code, "make a kernel");
}

static tsv_status add_entry(const tsv_call *call, const entry *wanted, entry **result) {
  entry *made = malloc(sizeof *made);
  if (!made) return checked(call, CL_OUT_OF_HOST_MEMORY, "make a kernel");
  *made = *wanted;
  const tsv_status status = make_kernel(call, made);
  if (status != TSV_OK) {
    if (made->program) clReleaseProgram(made->program);
    free(made);
    return status;
  }
  pthread_mutex_init(&made->kernel.lock, NULL);
  made->next = entries;
  entries = *result = made;
  return TSV_OK;
}

tsv_status kernel_for(const tsv_call *call, const queue *user, const char *source, variant of,
                      const char *name, kernel **result) {
  const entry wanted = {
      .context = user->context, .device = user->device, .source = source, .name = name, .of = of};
  entry *found = find_entry(&wanted, name);
  tsv_status status = TSV_OK;
  if (!found) {
    pthread_mutex_lock(&compiling);
    found = find_entry(&wanted, name);
    if (!found) status = add_entry(call, &wanted, &found);
    pthread_mutex_unlock(&compiling);
  }
  *result = found ? &found->kernel : NULL;
  return status;
}
