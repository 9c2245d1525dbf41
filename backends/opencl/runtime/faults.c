#include "runtime/faults.h"

#include <string.h>

cl_int open_watch(fault_watch *watch, cl_context context, cl_command_queue queue) {
  *watch = (fault_watch){0};
  const size_t bytes = READS * sizeof(fault_record);
  cl_int code;
  watch->record = clCreateBuffer(context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                                 sizeof watch->seen, &watch->seen, &code);
  if (code == CL_SUCCESS)
    watch->pinned = clCreateBuffer(context, CL_MEM_ALLOC_HOST_PTR, bytes, NULL, &code);
  if (code == CL_SUCCESS)
    watch->copies = clEnqueueMapBuffer(queue, watch->pinned, CL_FALSE, CL_MAP_READ | CL_MAP_WRITE,
                                       0, bytes, 0, NULL, NULL, &code);
  if (code != CL_SUCCESS) close_watch(watch, queue);
  return code;
}

void close_watch(fault_watch *watch, cl_command_queue queue) {
  has_fault(watch);
  if (watch->copies) clEnqueueUnmapMemObject(queue, watch->pinned, watch->copies, 0, NULL, NULL);
  if (watch->pinned) clReleaseMemObject(watch->pinned);
  if (watch->record) clReleaseMemObject(watch->record);
}

fault_sink sink_for(fault_watch *watch, const char *operation) {
  fault_sink sink = {.ticket = ++watch->tickets, .taken = watch->taken};
  memcpy(&sink.operation, &operation, sizeof operation);
  return sink;
}

static void collect_reads(fault_watch *watch) {
  for (int i = 0; i < READS; i++) {
    cl_event done = watch->reads[i];
    if (!done) continue;
    cl_int state = CL_QUEUED;
    clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL);
    if (state > CL_COMPLETE) continue;
    const fault_record *copy = &watch->copies[i];
    if (state == CL_COMPLETE && copy->count > watch->seen.count) watch->seen = *copy;
    clReleaseEvent(done);
    watch->reads[i] = NULL;
  }
}

cl_int read_faults(fault_watch *watch, cl_command_queue queue) {
  collect_reads(watch);
  const int which = watch->reads[0] != NULL;
  cl_event done;
  const cl_int code = clEnqueueReadBuffer(queue, watch->record, CL_FALSE, 0, sizeof(fault_record),
                                          &watch->copies[which], 0, NULL, &done);
  if (code != CL_SUCCESS) return code;
  if (watch->reads[which]) clReleaseEvent(watch->reads[which]);
  watch->reads[which] = done;
  return CL_SUCCESS;
}

bool has_fault(fault_watch *watch) {
  collect_reads(watch);
  return watch->seen.count > watch->taken;
}

tsv_fault take_first_fault(fault_watch *watch) {
  const fault_record *seen = &watch->seen;
  /* A kernel that was queued before the last fault was taken has written only `latest`. */
  const fault_entry *entry = seen->first.number >= watch->taken ? &seen->first : &seen->latest;
  watch->taken = seen->count;
  tsv_fault fault = {NULL, entry->kind, entry->value, entry->position, entry->limit};
  memcpy(&fault.operation, &entry->operation, sizeof fault.operation);
  return fault;
}
