// How a kernel records bad data for the host to find later.
#pragma once

#include <cuda_runtime.h>
#include <tensieve/backend.h>

namespace tsv {

// In pinned host memory, so that polling makes no CUDA call. It holds a fault while the counts
// differ; the device raises `published` and the host raises `taken`.
struct FaultRecord {
  tsv_fault fault;
  unsigned published;
  unsigned taken;
};

// A kernel argument.
struct FaultSink {
  volatile FaultRecord *record;
  unsigned *claimed; // in device memory: atomics on host memory are not portable
  const char *operation;

  // Any thread may call this; the first since the host's last poll wins.
  __device__ void report(tsv_fault_kind kind, int64_t value, int64_t position,
                         int64_t limit) const {
    const unsigned taken = record->taken;
    if (atomicCAS(claimed, taken, taken + 1) != taken) return;
    record->fault.operation = operation;
    record->fault.kind = kind;
    record->fault.value = value;
    record->fault.position = position;
    record->fault.limit = limit;
    __threadfence_system();
    record->published = taken + 1;
  }
};

} // namespace tsv
