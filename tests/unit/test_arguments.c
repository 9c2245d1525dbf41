/* Bad descriptors and options are refused, with a message that names the cause. */
#include "support.h"

#include <math.h>

static float a[64], b[64], c[64];
static uint8_t truths[64];

TEST(descriptors_are_checked) {
  const DLTensor out = TENSOR(b, TSV_FLOAT32, 4);
  assert_refused(tsv_copy(NULL, NULL, &out), TSV_ERROR_VALUE, "copy: source is required");

  DLTensor bad = TENSOR(a, TSV_FLOAT32, -4);
  assert_refused(tsv_copy(NULL, &bad, &out), TSV_ERROR_VALUE, "extent -4");
  bad = tsv_host_tensor(a, TSV_FLOAT32, 1, NULL);
  assert_refused(tsv_copy(NULL, &bad, &out), TSV_ERROR_VALUE, "shape is NULL");
  bad = TENSOR(NULL, TSV_FLOAT32, 4);
  assert_refused(tsv_copy(NULL, &bad, &out), TSV_ERROR_VALUE, "data is NULL");

  bad = TENSOR(a, TSV_FLOAT32, 4);
  bad.byte_offset = 2;
  assert_refused(tsv_copy(NULL, &bad, &out), TSV_ERROR_VALUE, "aligned to 4 bytes");
  bad = TENSOR(a, TSV_FLOAT32, 4);
  bad.dtype.lanes = 4;
  assert_refused(tsv_copy(NULL, &bad, &out), TSV_ERROR_TYPE, "4 lanes");
  bad = TENSOR(a, TSV_INT32, 4);
  assert_refused(tsv_copy(NULL, &bad, &out), TSV_ERROR_TYPE, "out is float32; it must be int32");
}

TEST(shapes_and_axes_are_checked) {
  const DLTensor x = TENSOR(a, TSV_FLOAT32, 2, 3), out = TENSOR(b, TSV_FLOAT32, 2, 3);
  const DLTensor mask = TENSOR(truths, TSV_BOOL, 2), one = tsv_scalar(&(float){1}, TSV_FLOAT32);
  assert_refused(tsv_masked_fill(NULL, &x, &mask, &one, &out), TSV_ERROR_VALUE,
                 "x has shape (2, 3) and mask has shape (2,)");
  assert_refused(tsv_masked_fill(NULL, &x, &x, &one, &out), TSV_ERROR_TYPE, "bool, int8 or uint8");
  assert_refused(tsv_log_softmax(NULL, &x, 2, NULL, &out), TSV_ERROR_VALUE, "in [-2, 2)");
  assert_refused(tsv_fill(NULL, &out, &x), TSV_ERROR_VALUE, "must be a scalar");

  const DLTensor index = TENSOR((int32_t[]){0}, TSV_INT32, 1);
  assert_refused(tsv_index_add(NULL, &x, &index, &x, 0, NULL, &out), TSV_ERROR_VALUE,
                 "source has shape (2, 3); it must have shape (1, 3)");
  const DLTensor bytes = TENSOR(truths, TSV_UINT8, 2);
  assert_refused(tsv_index_select(NULL, &x, &bytes, 0, NULL, &out), TSV_ERROR_TYPE,
                 "int32 or int64");

  const DLTensor wide = TENSOR(a, TSV_FLOAT8_E5M2, 2, 3), summed = TENSOR(b, TSV_FLOAT8_E5M2, 3);
  assert_refused(tsv_expand_grad(NULL, &wide, &summed), TSV_ERROR_TYPE, "cannot be added");
}

TEST(outputs_must_not_overlap) {
  const DLTensor x = TENSOR(a, TSV_FLOAT32, 2, 3), mask = TENSOR(truths, TSV_BOOL, 2, 3);
  DLTensor out = TENSOR(b, TSV_FLOAT32, 2, 3);
  const DLTensor next = TENSOR(b + 5, TSV_FLOAT32, 2, 3), apart = TENSOR(b + 6, TSV_FLOAT32, 2, 3);
  assert_refused(tsv_masked_fill_grad(NULL, &x, &mask, &out, &next), TSV_ERROR_VALUE,
                 "x_grad and value_grad overlap");
  assert_ok(tsv_masked_fill_grad(NULL, &x, &mask, &out, &apart));

  out.strides = (int64_t[]){2, 1};
  assert_refused(tsv_copy(NULL, &x, &out), TSV_ERROR_VALUE, "may overlap itself");
  const DLTensor seven = tsv_scalar(&(float){7}, TSV_FLOAT32);
  assert_ok(tsv_fill(NULL, &out, &seven));
  assert_memory_equal(b, ((float[]){7, 7, 7, 7, 7, 0}), 6 * sizeof(float));
}

TEST(options_are_checked) {
  const DLTensor x = TENSOR(a, TSV_FLOAT32, 1, 3), out = TENSOR(b, TSV_FLOAT32, 1, 3);
  const DLTensor index = TENSOR((int64_t[]){0}, TSV_INT64, 1);
  tsv_index_options options = {0};
  assert_refused(tsv_index_select(NULL, &x, &index, 0, &options, &out), TSV_ERROR_VALUE,
                 "struct_size 0");
  options = (tsv_index_options){.struct_size = sizeof options, .negative = (tsv_negative)3};
  assert_refused(tsv_index_select(NULL, &x, &index, 0, &options, &out), TSV_ERROR_VALUE,
                 "negative is 3");
  const DLTensor imaginary = tsv_scalar((float[]){0, 1}, TSV_COMPLEX64);
  options = (tsv_index_options){.struct_size = sizeof options, .alpha = &imaginary};
  assert_refused(tsv_index_select(NULL, &x, &index, 0, &options, &out), TSV_ERROR_VALUE,
                 "no option alpha");
  assert_refused(tsv_index_add(NULL, &x, &index, &x, 0, &options, &out), TSV_ERROR_TYPE,
                 "alpha is complex64");
  assert_refused(tsv_index_plan_bytes(&index, -1, &(int64_t){0}), TSV_ERROR_VALUE, "size is -1");
}

TEST(log_prob_arguments_are_checked) {
  const DLTensor logits = TENSOR(a, TSV_FLOAT32, 2, 3), log_prob = TENSOR(b, TSV_FLOAT32, 2);
  const DLTensor target = TENSOR(((int64_t[]){0, 3}), TSV_INT64, 2);
  const double temperatures[] = {0, -1, 1e-60, INFINITY, NAN};
  for (size_t k = 0; k < COUNT(temperatures); k++) {
    const DLTensor temperature = tsv_scalar(&temperatures[k], TSV_FLOAT64);
    const tsv_log_prob_options options = {.struct_size = sizeof options,
                                          .temperature = &temperature};
    assert_refused(tsv_target_log_prob(NULL, &logits, &target, &options, &log_prob, NULL, NULL),
                   TSV_ERROR_VALUE, "positive and finite");
  }
  const DLTensor stats = TENSOR(c, TSV_FLOAT32, 2, 2);
  assert_refused(
      tsv_target_log_prob_grad(NULL, &log_prob, NULL, &logits, &target, &stats, NULL, &logits),
      TSV_ERROR_VALUE, "stats has shape (2, 2); it must have shape (2, 3)");
  assert_refused(tsv_target_log_prob(NULL, &logits, NULL, NULL, &log_prob, NULL, NULL),
                 TSV_ERROR_VALUE, "together");
  assert_refused(tsv_target_log_prob(NULL, &logits, &target, NULL, &log_prob, NULL, NULL),
                 TSV_ERROR_INDEX, "the target of row 1 is 3");
}

TEST(devices_are_named_and_checked) {
  DLDevice device;
  assert_true(tsv_devices(&device, 1) >= 1);
  assert_string_equal(tsv_device_name(device), "cpu");
  assert_string_equal(tsv_device_name((DLDevice){kDLCUDAHost, 0}), "cpu");
  assert_ok(tsv_poll(NULL, device));
  assert_refused(tsv_poll(NULL, (DLDevice){kDLMetal, 0}), TSV_ERROR_UNSUPPORTED, "device type 8");
  assert_refused(tsv_device_from_name("cpu:x", &device), TSV_ERROR_VALUE, "cpu:x");
  assert_refused(tsv_device_from_name("cpu:1", &device), TSV_ERROR_UNSUPPORTED, "no cpu:1");
  assert_refused(tsv_device_from_name("abacus", &device), TSV_ERROR_UNSUPPORTED, "abacus");

  DLTensor far = TENSOR(a, TSV_FLOAT32, 4);
  const DLTensor near = TENSOR(b, TSV_FLOAT32, 4);
  far.device = (DLDevice){kDLMetal, 0};
  assert_refused(tsv_contiguous(NULL, &far, &far), TSV_ERROR_UNSUPPORTED, "device type 8");
  assert_refused(tsv_contiguous(NULL, &near, &far), TSV_ERROR_VALUE, "only copy crosses devices");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(descriptors_are_checked),
      cmocka_unit_test(shapes_and_axes_are_checked),
      cmocka_unit_test(outputs_must_not_overlap),
      cmocka_unit_test(options_are_checked),
      cmocka_unit_test(log_prob_arguments_are_checked),
      cmocka_unit_test(devices_are_named_and_checked),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
