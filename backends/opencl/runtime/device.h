/* The devices of every platform that the ICD loader lists. */
#ifndef TSV_OPENCL_RUNTIME_DEVICE_H
#define TSV_OPENCL_RUNTIME_DEVICE_H

#include "runtime/base.h"

#include <pthread.h>

typedef struct device {
  cl_platform_id platform;
  cl_device_id id;
  char *model;
  int group; /* the size of every work-group: a power of two */
  bool is_cpu, has_float64, keeps_subnormals;
  size_t memory_bytes, largest_block;

  pthread_mutex_t lock; /* guards the two below, and all that changes in a queue */
  struct queue *queues;
  struct queue *own_queue; /* made on first use */
} device;

/* Numbers the devices that can run OpenCL C 1.2, with CPUs last. */
tsv_status find_devices(const tsv_call *call, int32_t *count);

device *device_at(int32_t number);

/* If so, a driver's threads are gone and any lock may be held, so nothing else may be touched. */
bool in_forked_child(void);

/* The least `group` of any device. */
int smallest_group(void);

#endif
