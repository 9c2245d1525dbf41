/* What is past a limit is refused at once: this program has 1 GiB of address space and 2 seconds of
 * processor time. */
#include "support.h"

#include <sys/resource.h>

static const int64_t vast = INT64_C(1) << 40;
static _Alignas(int64_t) float a[64], b[64];
static bool truths[64];

/* One element in every place of a shape. */
static DLTensor repeated(DLTensor t) {
  static int64_t zeros[TSV_MAX_RANK];
  t.strides = zeros;
  return t;
}

TEST(rank_32_is_the_highest) {
  int64_t ones[TSV_MAX_RANK + 1];
  for (size_t axis = 0; axis < COUNT(ones); axis++)
    ones[axis] = 1;
  DLTensor x = tsv_host_tensor(a, TSV_FLOAT32, TSV_MAX_RANK, ones), made;
  assert_ok(tsv_log_softmax(NULL, &x, 0, NULL, &x));
  x.ndim++;
  assert_refused(tsv_log_softmax(NULL, &x, 0, NULL, &x), TSV_ERROR_VALUE, "rank 33");
  assert_refused(tsv_tensor_alloc(x.device, TSV_FLOAT32, x.ndim, ones, &made), TSV_ERROR_VALUE,
                 "rank 33");
}

TEST(products_that_overflow_are_refused) {
  const DLTensor zero = tsv_scalar(&(int32_t){0}, TSV_INT32);
  const DLTensor too_large[] = {TENSOR(a, TSV_FLOAT32, INT64_C(1) << 31, INT64_C(1) << 30),
                                TENSOR(a, TSV_UINT8, INT64_C(1) << 32, INT64_C(1) << 32),
                                TENSOR(a, TSV_COMPLEX128, INT64_C(1) << 59),
                                TENSOR(a, TSV_FLOAT32, 0, INT64_MAX, INT64_MAX)};
  for (const DLTensor *t = too_large; t < too_large + COUNT(too_large); t++) {
    DLTensor made;
    assert_refused(tsv_fill(NULL, t, &zero), TSV_ERROR_VALUE, "too large");
    assert_refused(
        tsv_tensor_alloc(t->device, tsv_dtype_from_dlpack(t->dtype), t->ndim, t->shape, &made),
        TSV_ERROR_VALUE, "too large");
  }

  const DLTensor column = repeated(TENSOR(a, TSV_FLOAT32, vast, 1));
  const DLTensor row = repeated(TENSOR(truths, TSV_BOOL, vast));
  int64_t count;
  assert_refused(tsv_masked_count(NULL, &column, &row, NULL, &count), TSV_ERROR_VALUE, "too large");
}

TEST(spans_that_overflow_are_refused) {
  const DLTensor zero = tsv_scalar(&(int32_t){0}, TSV_INT32);
  const int64_t far = INT64_C(1) << 60;
  int64_t strides[][2] = {{2 * far, 1}, {-2 * far, 1}, {far, -far}, {INT64_MIN, 1}, {1, INT64_MAX}};
  DLTensor t = TENSOR(a, TSV_FLOAT32, 2, 2);
  for (size_t k = 0; k < COUNT(strides); k++) {
    t.strides = strides[k];
    assert_refused(tsv_fill(NULL, &t, &zero), TSV_ERROR_VALUE, "63 bits");
  }
  const uint64_t offsets[] = {INT64_MAX - 3, UINT64_MAX - 3};
  for (size_t k = 0; k < 2 * COUNT(offsets); k++) {
    t.strides = k % 2 ? NULL : (int64_t[]){2, 1};
    t.byte_offset = offsets[k / 2];
    assert_refused(tsv_fill(NULL, &t, &zero), TSV_ERROR_VALUE, "63 bits");
  }
}

TEST(a_result_too_large_to_allocate_is_refused) {
  const int64_t lengths[] = {vast, INT64_MAX};
  for (size_t k = 0; k < COUNT(lengths); k++) {
    DLTensor made;
    assert_refused(tsv_tensor_alloc((DLDevice){kDLCPU, 0}, TSV_UINT8, 1, &lengths[k], &made),
                   TSV_ERROR_MEMORY, "cannot allocate");
  }
}

TEST(a_temporary_too_large_to_allocate_is_refused) {
  const DLTensor few = TENSOR(a, TSV_FLOAT32, 4), out = TENSOR(b, TSV_FLOAT32, 4);
  const DLTensor mask = repeated(TENSOR(truths, TSV_BOOL, vast, 4));
  assert_refused(tsv_masked_select_grad(NULL, &few, &mask, NULL, &out), TSV_ERROR_MEMORY,
                 "cannot allocate");
}

TEST(too_many_indices_are_refused) {
  const DLTensor index = repeated(TENSOR(a, TSV_INT32, (INT64_C(1) << 48) + 1));
  int64_t bytes;
  assert_refused(tsv_index_plan_bytes(&index, 4, &bytes), TSV_ERROR_VALUE, "at most 2^48");
}

TEST(vast_shapes_with_little_to_do_take_no_time) {
  const DLTensor empty = TENSOR(NULL, TSV_FLOAT32, vast, 0);
  assert_ok(tsv_log_softmax(NULL, &empty, 1, NULL, &empty));
  assert_ok(tsv_target_log_prob(NULL, &empty, NULL, NULL, NULL, NULL, NULL));

  const DLTensor x = repeated(TENSOR(a, TSV_FLOAT32, vast, 3));
  const DLTensor mask = TENSOR(((bool[]){true, false, true}), TSV_BOOL, 3);
  const DLTensor out = TENSOR(b, TSV_FLOAT32, 4);
  int64_t count;
  assert_ok(tsv_masked_count(NULL, &x, &mask, NULL, &count));
  assert_int_equal(count, 2 * vast);
  assert_refused(tsv_masked_select(NULL, &x, &mask, NULL, &out), TSV_ERROR_VALUE,
                 "selects 2199023255552");
}

static int set_caps(void **state) {
  (void)state;
  const struct rlimit seconds = {2, 2}, bytes = {1 << 30, 1 << 30};
  return tsv_set_num_threads(2) || setrlimit(RLIMIT_CPU, &seconds) ||
         (!SANITIZED && setrlimit(RLIMIT_AS, &bytes));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(rank_32_is_the_highest),
      cmocka_unit_test(products_that_overflow_are_refused),
      cmocka_unit_test(spans_that_overflow_are_refused),
      cmocka_unit_test(a_result_too_large_to_allocate_is_refused),
      cmocka_unit_test(a_temporary_too_large_to_allocate_is_refused),
      cmocka_unit_test(too_many_indices_are_refused),
      cmocka_unit_test(vast_shapes_with_little_to_do_take_no_time),
  };
  return cmocka_run_group_tests(tests, set_caps, NULL);
}
