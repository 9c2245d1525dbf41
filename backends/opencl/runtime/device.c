#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_PLATFORMS = 16, MOST_DEVICES = 64, LARGEST_GROUP = 256 };

static device devices[MOST_DEVICES];
static int device_count;
static bool forked;

device *device_at(int32_t number) { return &devices[number]; }

static void note_fork(void) { forked = true; }

bool in_forked_child(void) { return forked; }

int smallest_group(void) {
  int64_t group = LARGEST_GROUP;
  for (int number = 0; number < device_count; number++)
    group = smaller(group, devices[number].group);
  return (int)group;
}

/* An integer of any size, on a little-endian host; 0 if the device does not say. */
static uint64_t number_of(cl_device_id id, cl_device_info what) {
  uint64_t value = 0;
  clGetDeviceInfo(id, what, sizeof value, &value, NULL);
  return value;
}

/* The caller frees it. NULL if the device does not say. */
static char *text_of(cl_device_id id, cl_device_info what) {
  size_t bytes = 0;
  if (clGetDeviceInfo(id, what, 0, NULL, &bytes) != CL_SUCCESS) return NULL;
  char *text = calloc(bytes + 1, 1);
  if (text) clGetDeviceInfo(id, what, bytes, text, NULL);
  return text;
}

static bool reaches(cl_device_id id, cl_device_info what, const char *least) {
  char *text = text_of(id, what);
  const bool enough = text && strcmp(text, least) >= 0;
  free(text);
  return enough;
}

/* The full profile, unlike "EMBEDDED_PROFILE", promises 64-bit integers, rounding to nearest,
 * 32 KB of local memory and 1 KB of arguments. */
static bool is_usable(cl_device_id id) {
  return number_of(id, CL_DEVICE_AVAILABLE) && number_of(id, CL_DEVICE_COMPILER_AVAILABLE) &&
         number_of(id, CL_DEVICE_ENDIAN_LITTLE) && reaches(id, CL_DEVICE_PROFILE, "FULL_PROFILE") &&
         reaches(id, CL_DEVICE_OPENCL_C_VERSION, "OpenCL C 1.2");
}

static int group_of(cl_device_id id) {
  size_t along[16] = {1};
  clGetDeviceInfo(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, sizeof along, along, NULL);
  const uint64_t in_all = number_of(id, CL_DEVICE_MAX_WORK_GROUP_SIZE);
  size_t group = LARGEST_GROUP;
  while (group > 1 && (group > in_all || group > along[0]))
    group /= 2;
  return (int)group;
}

/* A device may claim several types. */
static bool is_listed(cl_device_id id) {
  for (int number = 0; number < device_count; number++)
    if (devices[number].id == id) return true;
  return false;
}

static void add_devices(cl_platform_id platform, cl_device_type types) {
  cl_device_id ids[MOST_DEVICES];
  cl_uint count = 0;
  if (clGetDeviceIDs(platform, types, MOST_DEVICES, ids, &count) != CL_SUCCESS) return;
  for (cl_uint i = 0; i < count && i < MOST_DEVICES && device_count < MOST_DEVICES; i++) {
    char *model = is_usable(ids[i]) && !is_listed(ids[i]) ? text_of(ids[i], CL_DEVICE_NAME) : NULL;
    if (!model) continue;
    devices[device_count++] =
        (device){.platform = platform,
                 .id = ids[i],
                 .model = model,
                 .group = group_of(ids[i]),
                 .is_cpu = types == CL_DEVICE_TYPE_CPU,
                 .has_float64 = number_of(ids[i], CL_DEVICE_DOUBLE_FP_CONFIG) != 0,
                 .keeps_subnormals = number_of(ids[i], CL_DEVICE_SINGLE_FP_CONFIG) & CL_FP_DENORM,
                 .memory_bytes = number_of(ids[i], CL_DEVICE_GLOBAL_MEM_SIZE),
                 .largest_block = number_of(ids[i], CL_DEVICE_MAX_MEM_ALLOC_SIZE),
                 .lock = PTHREAD_MUTEX_INITIALIZER};
  }
}

tsv_status find_devices(const tsv_call *call, int32_t *count) {
  cl_platform_id platforms[MOST_PLATFORMS];
  cl_uint listed = 0;
  if (clGetPlatformIDs(MOST_PLATFORMS, platforms, &listed) != CL_SUCCESS || listed == 0)
    return call->fail(call, TSV_ERROR_UNSUPPORTED, "no OpenCL platform is installed");

  static const cl_device_type order[] = {CL_DEVICE_TYPE_GPU, CL_DEVICE_TYPE_ACCELERATOR,
                                         CL_DEVICE_TYPE_CPU};
  device_count = 0;
  for (size_t type = 0; type < LENGTH(order); type++)
    for (cl_uint i = 0; i < listed && i < MOST_PLATFORMS; i++)
      add_devices(platforms[i], order[type]);
  *count = device_count;
  pthread_atfork(NULL, NULL, note_fork);
  if (device_count > 0) return TSV_OK;
  return call->fail(call, TSV_ERROR_UNSUPPORTED,
                    "no platform has a device with OpenCL C 1.2 in the full profile");
}
