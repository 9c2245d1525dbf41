// Makes the device seem to have no memory pools, as a virtual GPU has none. The linker puts these
// functions between the back end and the runtime.
#include <cuda_runtime.h>

#include <cstdio>

extern "C" {

cudaError_t __real_cudaDeviceGetAttribute(int *, cudaDeviceAttr, int);

cudaError_t __wrap_cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device) {
  if (attribute != cudaDevAttrMemoryPoolsSupported)
    return __real_cudaDeviceGetAttribute(value, attribute, device);
  std::puts("the device denies having memory pools");
  *value = 0;
  return cudaSuccess;
}

cudaError_t __wrap_cudaMemPoolCreate(cudaMemPool_t *, const cudaMemPoolProps *) {
  return cudaErrorNotSupported;
}
}
