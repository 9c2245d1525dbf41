/* The loader, and copies between address spaces. The tests run in order. */
#include "support.h"

#include <stdlib.h>

static const DLDevice first_mock = {kDLExtDev, 0}, second_mock = {kDLExtDev, 1};

TEST(a_bad_entry_in_the_environment_is_listed) {
  setenv("TENSIEVE_PLUGINS", "relative.so", 1);
  assert_string_equal(tsv_backend_name(2), "TENSIEVE_PLUGINS");
  assert_string_equal(tsv_backend_problem(2), "relative.so is not an absolute path");
  assert_null(tsv_backend_problem(0));
}

TEST(defective_plugins_are_refused) {
  assert_refused(tsv_load_plugin(MOCK_DEVICE ".gone"), TSV_ERROR_RUNTIME, "No such file");
  assert_refused(tsv_load_plugin(NOT_A_PLUGIN), TSV_ERROR_RUNTIME, "does not export");
  const char *const defects[][2] = {{"abi", "built for ABI 2"},
                                    {"short", "it needs at least"},
                                    {"entry", "lacks a required entry"},
                                    {"claim", "the back end \"cpu\" has type 1"},
                                    {"start", "the fan is stuck"}};
  for (size_t k = 0; k < COUNT(defects); k++) {
    setenv("MOCK_DEFECT", defects[k][0], 1);
    assert_refused(tsv_load_plugin(MOCK_DEVICE), TSV_ERROR_RUNTIME, defects[k][1]);
    assert_null(tsv_device_name(first_mock));
  }
  unsetenv("MOCK_DEFECT");
}

TEST(the_shortest_table_loads_once) {
  const int before = tsv_devices(NULL, 0);
  assert_ok(tsv_load_plugin(MOCK_DEVICE));
  assert_refused(tsv_load_plugin(MOCK_DEVICE), TSV_ERROR_RUNTIME, "claims \"mock\"");
  assert_int_equal(tsv_devices(NULL, 0), before + 2);

  DLDevice device;
  assert_ok(tsv_device_from_name("mock:1", &device));
  assert_string_equal(tsv_device_description(device), "second mock");
  assert_true(tsv_has_kernel(device, 0, TSV_INT32));
  assert_false(tsv_has_kernel(device, 0, TSV_INT64));
  assert_ok(tsv_synchronize(NULL, device));
}

TEST(strided_copies_cross_devices) {
  int32_t host[] = {0, 1, 2, 3, 4, 5}, back[12] = {0};
  DLTensor here, there;
  assert_ok(tsv_tensor_alloc(first_mock, TSV_INT32, 2, (int64_t[]){2, 3}, &here));
  assert_ok(tsv_tensor_alloc(second_mock, TSV_INT32, 2, (int64_t[]){2, 3}, &there));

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
                 "out is on mock:1, but x is on mock:0");
  assert_refused(tsv_expand_grad(NULL, &here,
                                 &(DLTensor){there.data, first_mock, 0, here.dtype, NULL, NULL, 0}),
                 TSV_ERROR_UNSUPPORTED, "expand_grad: mock:0 has no masked_sum kernel for int32");
  tsv_tensor_free(&here);
  tsv_tensor_free(&there);
  tsv_tensor_free(&there);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_bad_entry_in_the_environment_is_listed),
      cmocka_unit_test(defective_plugins_are_refused),
      cmocka_unit_test(the_shortest_table_loads_once),
      cmocka_unit_test(strided_copies_cross_devices),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
