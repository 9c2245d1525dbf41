/* Late errors of one queue. OpenCL 1.2 lets a kernel write no host memory, so each call that may
 * find bad data ends by reading the queue's record back, without waiting for it.
 *
 * The caller of these functions holds the device's lock. */
#ifndef TSV_OPENCL_RUNTIME_FAULTS_H
#define TSV_OPENCL_RUNTIME_FAULTS_H

#include "runtime/base.h"

#include "common/jobs.h"

/* The oldest read under way, which lets a poll see progress, and the newest. */
enum { READS = 2 };

typedef struct fault_watch {
  cl_mem record;
  cl_event reads[READS];
  /* Where they land. A driver may wait for a read into memory that it has not mapped itself. */
  cl_mem pinned;
  fault_record *copies;
  fault_record seen;
  int64_t taken; /* how many of the faults seen have been handed over */
  cl_uint tickets;
} fault_watch;

/* The watch is zeroed, or was closed with no fault left to take. */
cl_int open_watch(fault_watch *watch, cl_context context, cl_command_queue queue);

/* Once the queue's work is done. A fault that is left can still be taken. */
void close_watch(fault_watch *watch, cl_command_queue queue);

/* What a kernel of this operation needs to record a fault. */
fault_sink sink_for(fault_watch *watch, const char *operation);

cl_int read_faults(fault_watch *watch, cl_command_queue queue);

/* Whether a finished read shows a fault that has not been taken. */
bool has_fault(fault_watch *watch);

/* The earliest such fault. The others are dropped. */
tsv_fault take_first_fault(fault_watch *watch);

#endif
