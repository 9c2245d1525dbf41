// Prints each kernel that the back end has, and each kernel and regime that it reaches, once. The
// linker puts these functions between the back end and those that it calls.
#include <cuda_runtime.h>
#include <cxxabi.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <string>

namespace {

void print_once(const std::string &line) {
  static std::mutex lock;
  static std::set<std::string> printed;
  const std::lock_guard<std::mutex> guard(lock);
  if (printed.insert(line).second) std::printf("%s\n", line.c_str());
}

std::map<const void *, std::string> &kernel_names() {
  static std::map<const void *, std::string> names;
  return names;
}

// The name as the source has it, without namespaces and arguments.
std::string plain_name(const char *mangled) {
  char *demangled = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
  std::string name = demangled;
  std::free(demangled);
  for (size_t at; (at = name.find("(anonymous")) != name.npos;)
    name.erase(at, 1);
  name.resize(name.find_first_of("<("));
  return name.substr(name.rfind(':') + 1);
}

} // namespace

extern "C" {

void __real___cudaRegisterFunction(void **, const char *, char *, const char *, int, void *, void *,
                                   void *, void *, void *);
cudaError_t __real_cudaGetKernel(cudaKernel_t *, const void *);

// What nvcc's own code calls for each kernel when the module is loaded.
void __wrap___cudaRegisterFunction(void **binary, const char *kernel, char *device_function,
                                   const char *name, int limit, void *a, void *b, void *c, void *d,
                                   void *e) {
  print_once("has: " + (kernel_names()[kernel] = plain_name(name)));
  __real___cudaRegisterFunction(binary, kernel, device_function, name, limit, a, b, c, d, e);
}

// The back end asks this before it first launches a kernel.
cudaError_t __wrap_cudaGetKernel(cudaKernel_t *handle, const void *kernel) {
  print_once("reached: " + kernel_names().at(kernel));
  return __real_cudaGetKernel(handle, kernel);
}

void __wrap_note_regime(const char *name, bool chosen) {
  if (chosen) print_once(std::string("reached: ") + name);
}

void __wrap_note_regime_if(const char *name, cudaStream_t stream, const void *flag, bool set) {
  unsigned found;
  if (cudaMemcpyAsync(&found, flag, sizeof found, cudaMemcpyDeviceToHost, stream) == cudaSuccess &&
      cudaStreamSynchronize(stream) == cudaSuccess)
    __wrap_note_regime(name, (found != 0) == set);
}
}
