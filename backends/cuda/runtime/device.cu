#include "runtime/device.cuh"

#include <pthread.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <new>

namespace tsv {
namespace {

// Freed scratch up to this much stays with the library, so that a loop of calls never reaches the
// driver's allocator. The rest goes back to the driver at the next synchronisation.
constexpr uint64_t kKeptScratchBytes = 1ull << 30;

struct State {
  std::atomic<bool> ready{false};
  std::mutex lock;
  char name[sizeof(cudaDeviceProp::name)] = {};
  Device facts;
  FaultRecord *record = nullptr;
  FaultClaims *claims = nullptr;
  cudaMemPool_t scratch_pool = nullptr; // stays null where the device has no pools
};

// Never freed: the driver may be gone by the time destructors run.
State *states;
bool in_forked_child;

// Its PTX version tells which architecture the running code was compiled for.
__global__ void probe() {}

tsv_status read_facts(const Call &call, int device, Device &facts) {
  int l2_bytes, cluster_launch, driver_version;
  cudaFuncAttributes code;
  TSV_TRY(call.check(
      cudaDeviceGetAttribute(&facts.multiprocessors, cudaDevAttrMultiProcessorCount, device)));
  TSV_TRY(call.check(cudaDeviceGetAttribute(&facts.shared_bytes,
                                            cudaDevAttrMaxSharedMemoryPerBlockOptin, device)));
  TSV_TRY(call.check(cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, device)));
  TSV_TRY(call.check(cudaDeviceGetAttribute(&cluster_launch, cudaDevAttrClusterLaunch, device)));
  TSV_TRY(call.check(cudaFuncGetAttributes(&code, probe)));
  TSV_TRY(call.check(cudaDriverGetVersion(&driver_version)));
  facts.l2_bytes = l2_bytes;
  // Drivers before 12.3 cannot capture such a launch in a graph.
  facts.launches_early = code.ptxVersion >= 90 && driver_version >= 12030;
  facts.largest_cluster = 1;
  if (!cluster_launch || code.ptxVersion < 90) return TSV_OK;
  // Asked for blocks that each fill a multiprocessor, so that it holds for every kernel, on
  // whatever share of the card this context has.
  cudaLaunchConfig_t launch = {};
  launch.gridDim = launch.blockDim = kWarp;
  launch.dynamicSmemBytes = facts.shared_bytes;
  TSV_TRY(call.check(cudaFuncSetAttribute(probe, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          facts.shared_bytes)));
  TSV_TRY(
      call.check(cudaFuncSetAttribute(probe, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)));
  return call.check(cudaOccupancyMaxPotentialClusterSize(&facts.largest_cluster, probe, &launch));
}

tsv_status make_fault_record(const Call &call, State &state) {
  if (!state.record)
    TSV_TRY(call.check(cudaHostAlloc(&state.record, sizeof(FaultRecord),
                                     cudaHostAllocMapped | cudaHostAllocPortable)));
  *state.record = {};
  if (!state.claims) TSV_TRY(call.check(cudaMalloc(&state.claims, sizeof(FaultClaims))));
  // On a stream of its own, which neither joins a capture nor waits for the caller's work.
  cudaStream_t stream;
  TSV_TRY(call.check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)));
  cudaError_t error = cudaMemsetAsync(state.claims, 0, sizeof(FaultClaims), stream);
  if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
  cudaStreamDestroy(stream);
  return call.check(error);
}

// A pool of our own, since the settings of the default one belong to the program.
tsv_status make_scratch_pool(const Call &call, int device, State &state) {
  int has_pools;
  TSV_TRY(call.check(cudaDeviceGetAttribute(&has_pools, cudaDevAttrMemoryPoolsSupported, device)));
  if (!has_pools) return TSV_OK;
  cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, device};
  if (!state.scratch_pool) TSV_TRY(call.check(cudaMemPoolCreate(&state.scratch_pool, &properties)));
  uint64_t kept = kKeptScratchBytes;
  return call.check(
      cudaMemPoolSetAttribute(state.scratch_pool, cudaMemPoolAttrReleaseThreshold, &kept));
}

tsv_status set_up(const Call &call, int device, State &state) {
  const std::lock_guard<std::mutex> guard(state.lock);
  if (state.ready) return TSV_OK;
  const RelaxedCapture relaxed;
  TSV_TRY(read_facts(call, device, state.facts));
  TSV_TRY(make_fault_record(call, state));
  TSV_TRY(make_scratch_pool(call, device, state));
  state.ready = true;
  return TSV_OK;
}

} // namespace

tsv_status start(const tsv_call *core, int32_t *device_count) {
  int driver_version = 0;
  cudaDriverGetVersion(&driver_version);
  if (driver_version == 0)
    return core->fail(core, TSV_ERROR_UNSUPPORTED, "no NVIDIA driver is installed");
  cudaError_t error = cudaGetDeviceCount(device_count);
  if (error == cudaSuccess) error = driver.find_all();
  if (error != cudaSuccess)
    return core->fail(core, TSV_ERROR_UNSUPPORTED, "%s", cudaGetErrorString(error));
  states = new (std::nothrow) State[*device_count];
  if (!states) return core->fail(core, TSV_ERROR_MEMORY, "out of memory");
  pthread_atfork(nullptr, nullptr, [] { in_forked_child = true; });
  return TSV_OK;
}

const char *describe(int32_t device) {
  if (in_forked_child) return "not usable after fork()";
  State &state = states[device];
  const std::lock_guard<std::mutex> guard(state.lock);
  cudaDeviceProp properties;
  if (!state.name[0] && cudaGetDeviceProperties(&properties, device) == cudaSuccess)
    std::memcpy(state.name, properties.name, sizeof state.name);
  return state.name;
}

bool take_fault(int32_t device, tsv_fault *fault) {
  State &state = states[device];
  if (in_forked_child || !state.ready) return false;
  FaultRecord &record = *state.record;
  const auto is_pending = [&] {
    return __atomic_load_n(&record.published, __ATOMIC_ACQUIRE) !=
           __atomic_load_n(&record.taken, __ATOMIC_RELAXED);
  };
  if (!fault) return is_pending();
  const std::lock_guard<std::mutex> guard(state.lock);
  if (!is_pending()) return false;
  *fault = record.fault;
  __atomic_store_n(&record.taken, record.taken + 1, __ATOMIC_RELEASE);
  return true;
}

Visit::Visit(const tsv_call *core) {
  call.core = core;
  call.stream = static_cast<cudaStream_t>(core->stream);
  status = enter();
}

Visit::~Visit() {
  if (previous) driver.set_context(*previous);
}

tsv_status Visit::enter() {
  const tsv_call *core = call.core;
  if (in_forked_child)
    return core->fail(core, TSV_ERROR_RUNTIME,
                      "CUDA was started before fork(), so this child process cannot use it");
  CUcontext context = nullptr;
  int current = -1;
  driver.get_context(&context);
  if (context) TSV_TRY(call.check(cudaGetDevice(&current)));
  if (current != core->device) {
    TSV_TRY(call.check(cudaSetDevice(core->device)));
    previous = context;
  }
  State &state = states[core->device];
  if (!state.ready) TSV_TRY(set_up(call, core->device, state));
  call.device = state.facts;
  call.faults = {state.record, state.claims, core->operation, false};
  scratch_pool = state.scratch_pool;
  return TSV_OK;
}

} // namespace tsv
