/* A device without double moves float64, and refuses to compute with it. This program's own
 * clGetDeviceInfo, which the back end finds first, makes every device one. */
#include "support.h"

#include <dlfcn.h>
#include <string.h>

__attribute__((visibility("default"))) cl_int
clGetDeviceInfo(cl_device_id id, cl_device_info what, size_t room, void *value, size_t *bytes) {
  __typeof__(clGetDeviceInfo) *loaders;
  *(void **)&loaders = dlsym(RTLD_NEXT, "clGetDeviceInfo");
  const cl_int code = loaders(id, what, room, value, bytes);
  if (what == CL_DEVICE_DOUBLE_FP_CONFIG && value) memset(value, 0, room);
  return code;
}

int main(void) {
  DLDevice device;
  if (tsv_device_from_name("opencl", &device) != TSV_OK) {
    printf("skipped: %s\n", tsv_last_error());
    return EXIT_SKIPPED;
  }
  EXPECT(id_of(device) != NULL);
  double values[] = {0, 0};
  const DLTensor host = tsv_host_tensor(values, TSV_FLOAT64, 1, (int64_t[]){2});
  const DLTensor tenth = tsv_scalar(&(double){0.1}, TSV_FLOAT64);
  DLTensor x;
  SUCCEEDS(tsv_tensor_alloc(device, TSV_FLOAT64, 1, host.shape, &x));
  SUCCEEDS(tsv_fill(NULL, &x, &tenth));
  EXPECT(tsv_log_softmax(NULL, &x, 0, NULL, &x) == TSV_ERROR_UNSUPPORTED);
  EXPECT(strstr(tsv_last_error(), "opencl:0 has no log_softmax kernel for float64") != NULL);
  SUCCEEDS(tsv_copy(NULL, &x, &host));
  EXPECT(values[0] == 0.1 && values[1] == 0.1);
  tsv_tensor_free(&x);
  return EXIT_SUCCESS;
}
