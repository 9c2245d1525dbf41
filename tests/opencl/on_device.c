/* Runs a command with "--device opencl:N" added, for the first OpenCL device of a type.
 *
 *     opencl_on_device cpu|gpu PROGRAM [ARGUMENT]... */
#include "support.h"

#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
  EXPECT(argc >= 3);
  const cl_device_type wanted =
      strcmp(argv[1], "gpu") == 0 ? CL_DEVICE_TYPE_GPU : CL_DEVICE_TYPE_CPU;
  for (DLDevice device = {kDLOpenCL, 0}; tsv_device_name(device); device.device_id++) {
    cl_device_type type = 0;
    SUCCEEDS(clGetDeviceInfo(id_of(device), CL_DEVICE_TYPE, sizeof type, &type, NULL));
    if (!(type & wanted)) continue;
    memmove(argv, argv + 2, (size_t)(argc - 2) * sizeof *argv);
    argv[argc - 2] = "--device";
    argv[argc - 1] = (char *)tsv_device_name(device);
    execv(argv[0], argv);
    perror(argv[0]);
    return EXIT_FAILURE;
  }
  printf("skipped: no OpenCL device is a %s\n", argv[1]);
  return EXIT_SKIPPED;
}
