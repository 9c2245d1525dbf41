/* Queuing kernels. Each takes its job by value, then buffers, then a spill if the job has walks. */
#ifndef TSV_OPENCL_RUNTIME_LAUNCH_H
#define TSV_OPENCL_RUNTIME_LAUNCH_H

#include "runtime/program.h"

/* The axes that did not fit into the walks of one job, which has two at most. */
typedef struct spill {
  int count;
  axis axes[2 * TSV_MAX_PLAN_RANK];
} spill;

/* The kernels of one call. */
typedef struct batch {
  const tsv_call *call;
  queue *queue;
  int group;
  bool may_fault;
} batch;

tsv_status begin_batch(batch *work, const tsv_call *call);

/* Sends the work to the device, and returns `status` unless that fails. */
tsv_status end_batch(batch *work, tsv_status status);

/* Fills in a job's `sink`, and returns the buffer that goes with it. */
cl_mem expect_faults(batch *work, fault_sink *sink);

typedef struct launch {
  const char *source, *name;
  variant variant;
  int64_t items; /* rounded up to whole groups */
  grid *job;     /* every job begins with its grid, which is filled in */
  size_t job_bytes;
  const spill *spill;
  void *const *buffers; /* any may be NULL */
  cl_uint buffer_count;
} launch;

#define JOB(value) .job = (grid *)&(value), .job_bytes = sizeof(value)
#define BUFFERS(...)                                                                               \
  .buffers = (void *const[]){__VA_ARGS__},                                                         \
  .buffer_count = sizeof((void *const[]){__VA_ARGS__}) / sizeof(void *)

tsv_status enqueue(const batch *work, const launch *it);

#endif
