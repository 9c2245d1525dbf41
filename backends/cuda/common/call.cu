#include "common/call.cuh"

#include <algorithm>

namespace tsv {
namespace {

// 48 KB need no opt-in, of which a kernel's static shared memory may take 36.
constexpr size_t kSharedBytesWithoutOptIn = 12 << 10;
constexpr int kRememberedKernels = 61; // a prime, since the kernels' addresses are aligned
constexpr int kLargestPortableCluster = 8;

// Always to the most that the device allows, so that threads launching one kernel cannot lower the
// limit under each other.
tsv_status opt_in_to_shared_memory(const Call &call, const void *kernel, size_t bytes) {
  // Asking the runtime would add a tenth to a small call, so each thread remembers the answers.
  struct Granted {
    const void *kernel;
    int device;
    size_t bytes;
  };
  thread_local Granted recent[kRememberedKernels];
  Granted &known = recent[reinterpret_cast<uintptr_t>(kernel) % kRememberedKernels];
  if (known.kernel == kernel && known.device == call.core->device && bytes <= known.bytes)
    return TSV_OK;

  cudaFuncAttributes now;
  TSV_TRY(call.check(cudaFuncGetAttributes(&now, kernel)));
  if (bytes > static_cast<size_t>(now.maxDynamicSharedSizeBytes))
    TSV_TRY(call.check(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             call.device.shared_bytes - static_cast<int>(now.sharedSizeBytes))));
  known = {kernel, call.core->device, bytes};
  return TSV_OK;
}

} // namespace

tsv_status Call::check(cudaError_t error) const {
  if (error == cudaSuccess) return TSV_OK;
  cudaGetLastError(); // so that a later call does not take it for its own
  const tsv_status status = error == cudaErrorMemoryAllocation         ? TSV_ERROR_MEMORY
                            : error == cudaErrorNoKernelImageForDevice ? TSV_ERROR_UNSUPPORTED
                                                                       : TSV_ERROR_RUNTIME;
  return core->fail(core, status, "cuda:%d: %s (%s)", core->device, cudaGetErrorString(error),
                    cudaGetErrorName(error));
}

tsv_status Call::launch_untyped(const void *kernel, LaunchShape shape, void **arguments) const {
  if (shape.shared_bytes > kSharedBytesWithoutOptIn)
    TSV_TRY(opt_in_to_shared_memory(*this, kernel, shape.shared_bytes));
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
