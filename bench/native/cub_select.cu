// CUB's DeviceSelect behind a C interface, for peers/cub.py.
#include <cstdint>
#include <cub/device/device_select.cuh>

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED int cub_version() { return CUB_VERSION; }

// With no scratch this only says how much it needs, as CUB does.
EXPORTED cudaError_t select_flagged(void *scratch, size_t *scratch_bytes, const void *x,
                                    const bool *mask, void *out, int64_t *count,
                                    cudaStream_t stream, int64_t length, int width) {
  auto select = [&](auto element) {
    using Element = decltype(element);
    return cub::DeviceSelect::Flagged(scratch, *scratch_bytes, static_cast<const Element *>(x),
                                      mask, static_cast<Element *>(out), count, length, stream);
  };
  switch (width) {
  case 2: return select(uint16_t{});
  case 4: return select(uint32_t{});
  default: return cudaErrorNotSupported;
  }
}
