#include "common/call.cuh"

#include <algorithm>

namespace tsv {
namespace {

// 48 KB need no opt-in, of which a kernel's static shared memory may take 36.
constexpr size_t kSharedBytesWithoutOptIn = 12 << 10;
constexpr int kLargestPortableCluster = 8;

// Always to the most that the device allows, so that threads launching one kernel cannot lower the
// limit under each other.
cudaError_t opt_in_to_shared_memory(const void *kernel, size_t bytes, const Device &device) {
  cudaFuncAttributes now;
  const cudaError_t error = cudaFuncGetAttributes(&now, kernel);
  if (error != cudaSuccess || bytes <= static_cast<size_t>(now.maxDynamicSharedSizeBytes))
    return error;
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              device.shared_bytes - static_cast<int>(now.sharedSizeBytes));
}

} // namespace

tsv_status Call::check(cudaError_t error) const {
  if (error == cudaSuccess) return TSV_OK;
  cudaGetLastError(); // or CUB would take it for its own in a later call
  const tsv_status status = error == cudaErrorMemoryAllocation         ? TSV_ERROR_MEMORY
                            : error == cudaErrorNoKernelImageForDevice ? TSV_ERROR_UNSUPPORTED
                                                                       : TSV_ERROR_RUNTIME;
  return core->fail(core, status, "cuda:%d: %s (%s)", core->device, cudaGetErrorString(error),
                    cudaGetErrorName(error));
}

tsv_status Call::launch_untyped(const void *kernel, LaunchShape shape, void **arguments) const {
  if (shape.shared_bytes > kSharedBytesWithoutOptIn)
    TSV_TRY(check(opt_in_to_shared_memory(kernel, shape.shared_bytes, device)));
  if (shape.cluster > kLargestPortableCluster)
    TSV_TRY(check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)));

  cudaLaunchAttribute cluster = {};
  cluster.id = cudaLaunchAttributeClusterDimension;
  cluster.val.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
  cudaLaunchConfig_t config = {};
  config.gridDim = static_cast<unsigned>(
      std::min<int64_t>(shape.blocks, INT32_MAX / shape.cluster * shape.cluster));
  config.blockDim = static_cast<unsigned>(shape.threads);
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = stream;
  config.attrs = &cluster;
  config.numAttrs = shape.cluster > 1;
  return check(cudaLaunchKernelExC(&config, kernel, arguments));
}

} // namespace tsv
