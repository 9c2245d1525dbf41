/* Masks a batch of scores and takes their log-softmax, on the device named: quickstart [cuda:0] */
#include <tensieve/tensieve.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static void check(tsv_status status) {
  if (status == TSV_OK) return;
  fprintf(stderr, "%s\n", tsv_last_error());
  exit(EXIT_FAILURE);
}

static DLTensor copy_to(DLDevice device, const DLTensor *host) {
  DLTensor copy;
  check(
      tsv_tensor_alloc(device, tsv_dtype_from_dlpack(host->dtype), host->ndim, host->shape, &copy));
  check(tsv_copy(NULL, host, &copy));
  return copy;
}

int main(int argc, char **argv) {
  DLDevice device;
  check(tsv_device_from_name(argc > 1 ? argv[1] : "cpu", &device));

  float values[2][3] = {{1, 1, 9}, {0, 2, 9}};
  bool padding[3] = {false, false, true};
  const DLTensor host_scores = tsv_host_tensor(values, TSV_FLOAT32, 2, (int64_t[]){2, 3});
  const DLTensor host_mask = tsv_host_tensor(padding, TSV_BOOL, 1, (int64_t[]){3});
  const DLTensor minus_infinity = tsv_scalar(&(double){-INFINITY}, TSV_FLOAT64);

  /* Both calls work in place, and the mask broadcasts over the rows. */
  DLTensor scores = copy_to(device, &host_scores), mask = copy_to(device, &host_mask);
  check(tsv_masked_fill(NULL, &scores, &mask, &minus_infinity, &scores));
  check(tsv_log_softmax(NULL, &scores, -1, NULL, &scores));
  check(tsv_copy(NULL, &scores, &host_scores));
  check(tsv_synchronize(NULL, device));
  tsv_tensor_free(&scores);
  tsv_tensor_free(&mask);

  for (int row = 0; row < 2; row++)
    printf("%.4f %.4f %.4f\n", values[row][0], values[row][1], values[row][2]);
  return EXIT_SUCCESS;
}
