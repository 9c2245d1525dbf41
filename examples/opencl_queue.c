/* A log-softmax in a buffer, and on a queue, of the program's own. It takes the first GPU of the
 * first platform that has one, or else the first device: that is Tensieve's opencl:0. */
#include <CL/cl.h>
#include <tensieve/tensieve.h>

#include <stdio.h>

static cl_device_id first_device(cl_device_type type) {
  cl_platform_id platforms[16];
  cl_uint count = 0;
  cl_device_id device;
  clGetPlatformIDs(16, platforms, &count);
  for (cl_uint i = 0; i < count && i < 16; i++)
    if (clGetDeviceIDs(platforms[i], type, 1, &device, NULL) == CL_SUCCESS) return device;
  return NULL;
}

int main(void) {
  cl_device_id device = first_device(CL_DEVICE_TYPE_GPU);
  if (!device) device = first_device(CL_DEVICE_TYPE_ALL);
  if (!device) {
    fputs("There is no OpenCL device.\n", stderr);
    return 1;
  }
  float values[] = {1, 2, 3, 4};
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
  cl_mem buffer = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof values, values, NULL);

  DLTensor x = tsv_host_tensor(buffer, TSV_FLOAT32, 1, (int64_t[]){4});
  x.device = (DLDevice){kDLOpenCL, 0};
  const tsv_context on_queue = {.struct_size = sizeof on_queue, .stream = queue};
  const tsv_status status = tsv_log_softmax(&on_queue, &x, 0, NULL, &x);

  if (status == TSV_OK) {
    clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, sizeof values, values, 0, NULL, NULL);
    printf("%.4f %.4f %.4f %.4f\n", values[0], values[1], values[2], values[3]);
  } else {
    fprintf(stderr, "%s\n", tsv_last_error());
  }
  clReleaseMemObject(buffer);
  clReleaseCommandQueue(queue);
  clReleaseContext(context);
  return status != TSV_OK;
}
