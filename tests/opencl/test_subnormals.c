/* A device may flush subnormal float32 values to zero, and must still add to the CPU's bits. This
 * program's own two functions, which the back end finds first, make every device one. */
#include "support.h"

#include <dlfcn.h>
#include <math.h>
#include <string.h>

__attribute__((visibility("default"))) cl_int
clGetDeviceInfo(cl_device_id id, cl_device_info what, size_t room, void *value, size_t *bytes) {
  __typeof__(clGetDeviceInfo) *loaders;
  *(void **)&loaders = dlsym(RTLD_NEXT, "clGetDeviceInfo");
  const cl_int code = loaders(id, what, room, value, bytes);
  if (what == CL_DEVICE_SINGLE_FP_CONFIG && value)
    *(cl_device_fp_config *)value &= ~(cl_device_fp_config)CL_FP_DENORM;
  return code;
}

__attribute__((visibility("default"))) cl_int
clBuildProgram(cl_program program, cl_uint count, const cl_device_id *ids, const char *options,
               void(CL_CALLBACK *notify)(cl_program, void *), void *user) {
  __typeof__(clBuildProgram) *loaders;
  *(void **)&loaders = dlsym(RTLD_NEXT, "clBuildProgram");
  char flushing[512];
  snprintf(flushing, sizeof flushing, "%s -cl-denorms-are-zero", options);
  return loaders(program, count, ids, flushing, notify, user);
}

enum { COUNT = 1 << 14 };

static uint32_t next_random(void) {
  static uint64_t state = 1;
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(state >> 32);
}

/* Mostly tiny, and often with few bits, which makes ties and zeros. */
static float random_float(void) {
  static const uint32_t exponents[] = {1, 1, 3, 30, 30, 256};
  const uint32_t exponent = next_random() % exponents[next_random() % 6];
  const uint32_t kept = next_random() % 2 ? 0x7fffff : 0x700003u >> next_random() % 24;
  const uint32_t bits = (next_random() & (0x80000000u | kept)) | exponent << 23;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static DLTensor upload(DLDevice device, const DLTensor *host) {
  DLTensor there;
  SUCCEEDS(tsv_tensor_alloc(device, tsv_dtype_from_dlpack(host->dtype), host->ndim, host->shape,
                            &there));
  SUCCEEDS(tsv_copy(NULL, host, &there));
  return there;
}

static void expect_same_bits(const DLTensor *there, const DLTensor *host) {
  static float found[COUNT];
  DLTensor back = *host;
  back.data = found;
  SUCCEEDS(tsv_copy(NULL, there, &back));
  for (int64_t i = 0; i < host->shape[0]; i++) {
    const float wanted = ((const float *)host->data)[i];
    EXPECT(isnan(wanted) ? isnan(found[i])
                         : found[i] == wanted && !signbit(found[i]) == !signbit(wanted));
  }
}

int main(void) {
  DLDevice device;
  if (tsv_device_from_name("opencl", &device) != TSV_OK) {
    printf("skipped: %s\n", tsv_last_error());
    return EXIT_SKIPPED;
  }
  EXPECT(id_of(device) != NULL);
  static float old[COUNT], terms[COUNT], result[COUNT];
  static int32_t targets[COUNT];
  for (int i = 0; i < COUNT; i++) {
    old[i] = random_float();
    terms[i] = random_float();
    targets[i] = (int32_t)(next_random() % COUNT);
  }
  const int64_t shape[] = {COUNT};
  enum { X, INDEX, SOURCE, OUT, TENSORS };
  const DLTensor here[] = {tsv_host_tensor(old, TSV_FLOAT32, 1, shape),
                           tsv_host_tensor(targets, TSV_INT32, 1, shape),
                           tsv_host_tensor(terms, TSV_FLOAT32, 1, shape),
                           tsv_host_tensor(result, TSV_FLOAT32, 1, shape)};
  DLTensor there[TENSORS];
  for (int k = 0; k < TENSORS; k++)
    there[k] = upload(device, &here[k]);

  static const float alphas[] = {1, -0.5f, 0.3f, 3, 1e-7f, 1e-30f, 1e30f, 1e-42f, 0, INFINITY};
  for (size_t k = 0; k < sizeof alphas / sizeof *alphas; k++) {
    const DLTensor alpha = tsv_scalar(&alphas[k], TSV_FLOAT32);
    const tsv_index_options options = {.struct_size = sizeof options, .alpha = &alpha};
    SUCCEEDS(tsv_index_add(NULL, &here[X], &here[INDEX], &here[SOURCE], 0, &options, &here[OUT]));
    SUCCEEDS(
        tsv_index_add(NULL, &there[X], &there[INDEX], &there[SOURCE], 0, &options, &there[OUT]));
    expect_same_bits(&there[OUT], &here[OUT]);
    SUCCEEDS(tsv_index_add_grad(NULL, &here[X], &here[INDEX], 0, &options, &here[OUT]));
    SUCCEEDS(tsv_index_add_grad(NULL, &there[X], &there[INDEX], 0, &options, &there[OUT]));
    expect_same_bits(&there[OUT], &here[OUT]);
  }

  for (tsv_reduce reduce = TSV_REDUCE_SUM; reduce <= TSV_REDUCE_MIN; reduce++) {
    if (reduce == TSV_REDUCE_MEAN) continue;
    tsv_aggregate_options options = {
        .struct_size = sizeof options, .weight = &here[X], .reduce = reduce};
    SUCCEEDS(tsv_aggregate(NULL, &here[SOURCE], &here[INDEX], 0, &options, &here[OUT], NULL));
    options.weight = &there[X];
    SUCCEEDS(tsv_aggregate(NULL, &there[SOURCE], &there[INDEX], 0, &options, &there[OUT], NULL));
    expect_same_bits(&there[OUT], &here[OUT]);
  }

  /* A sum of the least subnormal is exact in any order. */
  const DLTensor least = tsv_scalar(&(float){0x1p-149f}, TSV_FLOAT32);
  DLTensor total = there[OUT];
  total.shape = (int64_t[]){1};
  SUCCEEDS(tsv_fill(NULL, &there[X], &least));
  SUCCEEDS(tsv_expand_grad(NULL, &there[X], &total));
  const DLTensor wanted = tsv_host_tensor(&(float){COUNT * 0x1p-149f}, TSV_FLOAT32, 1, total.shape);
  expect_same_bits(&total, &wanted);
  for (int k = 0; k < TENSORS; k++)
    tsv_tensor_free(&there[k]);
  return EXIT_SUCCESS;
}
