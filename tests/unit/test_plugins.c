/* The loader, and copies between address spaces. The tests run in order. */
#include "support.h"

#include <stdlib.h>

static const DLDevice first_example = {kDLExtDev, 0}, second_example = {kDLExtDev, 1};

static void assert_device_works(const char *name) {
  int32_t found[2] = {0};
  const DLTensor host = TENSOR(found, TSV_INT32, 2), seven = tsv_scalar(&(int32_t){7}, TSV_INT32);
  DLDevice device;
  DLTensor tensor;
  assert_ok(tsv_device_from_name(name, &device));
  assert_ok(tsv_tensor_alloc(device, TSV_INT32, 1, host.shape, &tensor));
  assert_ok(tsv_fill(NULL, &tensor, &seven));
  assert_ok(tsv_copy(NULL, &tensor, &host));
  assert_ok(tsv_synchronize(NULL, device));
  assert_memory_equal(found, ((int32_t[]){7, 7}), sizeof found);
  tsv_tensor_free(&tensor);
}

static void assert_load_refused(const char *path, tsv_status status, const char *words) {
  const int before = tsv_devices(NULL, 0);
  assert_refused(tsv_load_plugin(path), status, words);
  assert_int_equal(tsv_devices(NULL, 0), before);
  assert_device_works("cpu");
  assert_device_works("example");
}

static int last_backend(void) {
  int backend = 0;
  while (tsv_backend_name(backend + 1))
    backend++;
  return backend;
}

TEST(the_environment_loads_plugins_and_lists_its_bad_entries) {
  setenv("TENSIEVE_PLUGINS", "relative.so::" EXAMPLE_PLUGIN, 1);
  const int example = last_backend();
  assert_string_equal(tsv_backend_name(example - 1), "TENSIEVE_PLUGINS");
  assert_string_equal(tsv_backend_problem(example - 1), "relative.so is not an absolute path");
  assert_string_equal(tsv_backend_name(example), "example");
  assert_null(tsv_backend_problem(example));
  assert_device_works("example:1");
}

TEST(what_is_no_plugin_is_refused) {
  assert_load_refused(NULL, TSV_ERROR_VALUE, "path is required");
  assert_load_refused(EXAMPLE_PLUGIN ".gone", TSV_ERROR_RUNTIME, ".gone: No such file");
  assert_load_refused(NOT_A_LIBRARY, TSV_ERROR_RUNTIME, "cannot load");
  assert_load_refused(NOT_A_PLUGIN, TSV_ERROR_RUNTIME, "does not export tsv_backend_table");
}

TEST(a_defective_table_is_refused) {
  const char *const defects[][2] = {
      {"no table", "returned no table"},   {"abi", "built for ABI 2, but this library has ABI 1"},
      {"short", "it needs at least"},      {"ragged", "ends inside an entry"},
      {"entry", "lacks upload"},           {"half a pair", "lacks scratch_free"},
      {"flags", "unknown flags"},          {"colon", "no colon"},
      {"no type", "has the device type 0"}};
  for (size_t k = 0; k < COUNT(defects); k++) {
    setenv("ALTERATION", defects[k][0], 1);
    assert_load_refused(ALTERED_PLUGIN, TSV_ERROR_RUNTIME, defects[k][1]);
  }
}

TEST(a_second_claim_is_refused) {
  assert_load_refused(EXAMPLE_PLUGIN, TSV_ERROR_RUNTIME, "claims the name \"example\"");
  const char *const claims[][2] = {{"taken name", "claims the name \"cpu\""},
                                   {"taken type", "type 12, which the back end \"example\" serves"},
                                   {"pinned type", "type 3, which the back end \"cpu\" serves"}};
  for (size_t k = 0; k < COUNT(claims); k++) {
    setenv("ALTERATION", claims[k][0], 1);
    assert_load_refused(ALTERED_PLUGIN, TSV_ERROR_RUNTIME, claims[k][1]);
  }
}

TEST(a_failed_start_is_refused) {
  setenv("ALTERATION", "start", 1);
  assert_load_refused(ALTERED_PLUGIN, TSV_ERROR_RUNTIME, "altered: the fan is stuck");
  setenv("ALTERATION", "no device", 1);
  assert_load_refused(ALTERED_PLUGIN, TSV_ERROR_UNSUPPORTED, "altered: no device was found");
}

/* The first takes the name and the type that the refused ones asked for. */
TEST(tables_of_other_minor_versions_load) {
  setenv("ALTERATION", "older", 1);
  assert_ok(tsv_load_plugin(ALTERED_PLUGIN));
  assert_device_works("altered");
  setenv("ALTERATION", "newer", 1);
  assert_ok(tsv_load_plugin(ALTERED_PLUGIN));
  assert_device_works("newer");
}

TEST(strided_copies_cross_devices) {
  int32_t host[] = {0, 1, 2, 3, 4, 5}, back[12] = {0};
  DLTensor here, there;
  assert_ok(tsv_tensor_alloc(first_example, TSV_INT32, 2, (int64_t[]){2, 3}, &here));
  assert_ok(tsv_tensor_alloc(second_example, TSV_INT32, 2, (int64_t[]){2, 3}, &there));

  DLTensor odd_backwards = TENSOR(host + 5, TSV_INT32, 3);
  odd_backwards.strides = (int64_t[]){-2};
  DLTensor even_places = TENSOR(back, TSV_INT32, 2, 3);
  even_places.strides = (int64_t[]){2, 4};
  assert_ok(tsv_copy(NULL, &odd_backwards, &here));
  assert_ok(tsv_copy(NULL, &here, &there));
  assert_ok(tsv_copy(NULL, &there, &even_places));
  assert_memory_equal(back, ((int32_t[]){5, 0, 5, 0, 3, 0, 3, 0, 1, 0, 1, 0}), sizeof back);

  /* Overlap is found by handle and offset. */
  const DLTensor dense = TENSOR(host, TSV_INT32, 2, 3);
  DLTensor head = here, tail = here;
  head.ndim = tail.ndim = 1;
  head.shape = tail.shape = (int64_t[]){5};
  tail.byte_offset = sizeof(int32_t);
  assert_ok(tsv_copy(NULL, &dense, &here));
  assert_ok(tsv_copy(NULL, &head, &tail));
  assert_ok(tsv_copy(NULL, &here, &dense));
  assert_memory_equal(host, ((int32_t[]){0, 0, 1, 2, 3, 4}), sizeof host);

  assert_refused(tsv_contiguous(NULL, &here, &there), TSV_ERROR_VALUE,
                 "out is on example:1, but x is on example:0");
  assert_refused(tsv_contiguous(NULL, &here, &dense), TSV_ERROR_VALUE,
                 "out is on cpu, but x is on example:0");
  tsv_tensor_free(&here);
  tsv_tensor_free(&there);
  tsv_tensor_free(&there);
}

TEST(a_missing_kernel_is_named) {
  enum { LOG_SOFTMAX = 10 };
  assert_true(tsv_has_kernel(second_example, LOG_SOFTMAX, TSV_FLOAT32));
  assert_false(tsv_has_kernel(second_example, LOG_SOFTMAX, TSV_FLOAT64));

  DLTensor row, total;
  assert_ok(tsv_tensor_alloc(second_example, TSV_FLOAT64, 1, (int64_t[]){3}, &row));
  assert_ok(tsv_tensor_alloc(second_example, TSV_FLOAT64, 0, NULL, &total));
  assert_refused(tsv_log_softmax(NULL, &row, 0, NULL, &row), TSV_ERROR_UNSUPPORTED,
                 "log_softmax: example:1 has no log_softmax kernel for float64");
  assert_refused(tsv_expand_grad(NULL, &row, &total), TSV_ERROR_UNSUPPORTED,
                 "expand_grad: example:1 has no masked_sum kernel for float64");
  tsv_tensor_free(&row);
  tsv_tensor_free(&total);
  assert_device_works("example:1");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_environment_loads_plugins_and_lists_its_bad_entries),
      cmocka_unit_test(what_is_no_plugin_is_refused),
      cmocka_unit_test(a_defective_table_is_refused),
      cmocka_unit_test(a_second_claim_is_refused),
      cmocka_unit_test(a_failed_start_is_refused),
      cmocka_unit_test(tables_of_other_minor_versions_load),
      cmocka_unit_test(strided_copies_cross_devices),
      cmocka_unit_test(a_missing_kernel_is_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
