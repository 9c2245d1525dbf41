/* The caller's allocator and executor are used, and a failed allocation loses nothing. */
#include "support.h"

#include <stdlib.h>

enum { ROWS = 600, COLUMNS = 500, ELEMENTS = ROWS * COLUMNS, POISON = 0x5a };

static _Alignas(int64_t) float input[ELEMENTS], first[ELEMENTS], second[ELEMENTS];
static uint8_t truths[ELEMENTS];
static int32_t indices[ROWS];

typedef struct ledger {
  int allowed, taken;
  size_t live_bytes;
} ledger;

static void *take(void *user, DLDevice device, size_t bytes, void *stream) {
  (void)stream;
  ledger *account = user;
  void *block;
  assert_int_equal(device.device_type, kDLCPU);
  if (account->taken == account->allowed || posix_memalign(&block, 256, bytes) != 0) return NULL;
  account->taken++;
  account->live_bytes += bytes;
  return block;
}

static void give_back(void *user, DLDevice device, void *block, size_t bytes, void *stream) {
  (void)device, (void)stream;
  ((ledger *)user)->live_bytes -= bytes;
  free(block);
}

static tsv_context with_ledger(ledger *account) {
  return (tsv_context){.struct_size = sizeof(tsv_context),
                       .scratch_alloc = take,
                       .scratch_free = give_back,
                       .scratch_user = account};
}

static tsv_status crossed_sums(const tsv_context *context) {
  const DLTensor grad = TENSOR(input, TSV_FLOAT32, ROWS, COLUMNS);
  const DLTensor mask = TENSOR(truths, TSV_BOOL, ROWS, COLUMNS);
  const DLTensor row = TENSOR(first, TSV_FLOAT32, COLUMNS);
  const DLTensor column = TENSOR(second, TSV_FLOAT32, ROWS, 1);
  return tsv_masked_fill_grad(context, &grad, &mask, &row, &column);
}

static tsv_status both_scatter_grads(const tsv_context *context) {
  const DLTensor grad = TENSOR(input, TSV_FLOAT32, ROWS, COLUMNS);
  const DLTensor mask = TENSOR(truths, TSV_BOOL, ROWS, COLUMNS);
  const DLTensor x_grad = TENSOR(first, TSV_FLOAT32, COLUMNS);
  DLTensor source_grad = TENSOR(second, TSV_FLOAT32, ROWS, COLUMNS);
  source_grad.strides = (int64_t[]){1, ROWS};
  return tsv_masked_scatter_grad(context, &grad, &mask, NULL, &x_grad, &source_grad);
}

static tsv_status counted_selection(const tsv_context *context) {
  const DLTensor x = TENSOR(first, TSV_FLOAT32, ELEMENTS),
                 mask = TENSOR(truths, TSV_BOOL, ELEMENTS);
  const DLTensor count = tsv_host_tensor(second, TSV_INT64, 0, NULL);
  return tsv_masked_select_padded(context, &x, &mask, NULL, NULL, &x, &count);
}

static tsv_status add_to_itself(const tsv_context *context) {
  const DLTensor x = TENSOR(first, TSV_BFLOAT16, ROWS, COLUMNS);
  const DLTensor index = TENSOR(indices, TSV_INT32, ROWS);
  return tsv_index_add(context, &x, &index, &x, 0, NULL, &x);
}

TEST(each_failed_allocation_leaves_the_outputs_alone) {
  static float poisoned[ELEMENTS];
  memset(poisoned, POISON, sizeof poisoned);
  for (int k = 0; k < ELEMENTS; k += 3)
    truths[k] = 1;
  tsv_status (*const calls[])(const tsv_context *) = {crossed_sums, both_scatter_grads,
                                                      counted_selection, add_to_itself};
  for (size_t k = 0; k < COUNT(calls); k++) {
    memset(first, POISON, sizeof first);
    memset(second, POISON, sizeof second);
    ledger account = {0};
    const tsv_context context = with_ledger(&account);
    for (tsv_status status; (status = calls[k](&context)) != TSV_OK;) {
      assert_refused(status, TSV_ERROR_MEMORY, "bytes of scratch on cpu");
      assert_int_equal(account.live_bytes, 0);
      assert_memory_equal(first, poisoned, sizeof poisoned);
      assert_memory_equal(second, poisoned, sizeof poisoned);
      account = (ledger){.allowed = account.allowed + 1};
    }
    assert_true(account.taken > 0);
    assert_int_equal(account.live_bytes, 0);
  }
}

static void *take_misaligned(void *user, DLDevice device, size_t bytes, void *stream) {
  return (char *)take(user, device, bytes + 16, stream) + 16;
}

static void give_back_misaligned(void *user, DLDevice device, void *block, size_t bytes,
                                 void *stream) {
  give_back(user, device, (char *)block - 16, bytes + 16, stream);
}

TEST(misaligned_scratch_is_refused_and_given_back) {
  ledger account = {.allowed = 1};
  tsv_context context = with_ledger(&account);
  context.scratch_alloc = take_misaligned;
  context.scratch_free = give_back_misaligned;
  assert_refused(add_to_itself(&context), TSV_ERROR_VALUE, "256-byte aligned");
  assert_int_equal(account.live_bytes, 0);
}

TEST(elementwise_calls_take_no_scratch) {
  ledger account = {.allowed = 0};
  const tsv_context context = with_ledger(&account);
  const DLTensor x = TENSOR(first, TSV_FLOAT32, ROWS, COLUMNS);
  const DLTensor out = TENSOR(second, TSV_FLOAT32, ROWS, COLUMNS);
  const DLTensor mask = TENSOR(truths, TSV_BOOL, COLUMNS),
                 one = tsv_scalar(&(float){1}, TSV_FLOAT32);
  assert_ok(tsv_fill(&context, &x, &one));
  assert_ok(tsv_copy(&context, &x, &out));
  assert_ok(tsv_masked_fill(&context, &x, &mask, &one, &x));
  assert_ok(tsv_masked_fill_grad(&context, &x, &mask, &x, NULL));
}

static void run_backwards(void *user, int64_t count, tsv_task task, void *arg) {
  *(int64_t *)user += count;
  while (count-- > 0)
    task(count, count + 1, arg);
}

TEST(the_callers_executor_does_the_work) {
  int64_t pieces = 0;
  const tsv_context context = {.struct_size = sizeof context,
                               .parallel_for = run_backwards,
                               .parallel_user = &pieces,
                               .threads = 4};
  const DLTensor out = TENSOR(first, TSV_FLOAT32, ELEMENTS),
                 two = tsv_scalar(&(float){2}, TSV_FLOAT32);
  assert_ok(tsv_fill(&context, &out, &two));
  assert_true(pieces >= 4);
  for (int k = 0; k < ELEMENTS; k++)
    assert_true(first[k] == 2);
}

TEST(contexts_from_other_versions_are_read) {
  const DLTensor x = TENSOR(first, TSV_FLOAT32, 4), out = TENSOR(second, TSV_FLOAT32, 4);
  const tsv_context older = {.struct_size = offsetof(tsv_context, scratch_alloc), .threads = -1};
  assert_ok(tsv_copy(&older, &x, &out));

  struct {
    tsv_context known;
    int64_t added;
  } newer = {.known.struct_size = sizeof newer};
  assert_ok(tsv_copy(&newer.known, &x, &out));
  newer.added = 1;
  assert_refused(tsv_copy(&newer.known, &x, &out), TSV_ERROR_VALUE, "sets a field");
}

TEST(bad_contexts_are_refused) {
  const DLTensor x = TENSOR(first, TSV_FLOAT32, 4);
  tsv_context context = {.struct_size = sizeof context, .flags = 4};
  assert_refused(tsv_copy(&context, &x, &x), TSV_ERROR_VALUE, "unknown flags");
  context = (tsv_context){.struct_size = sizeof context, .scratch_alloc = take};
  assert_refused(tsv_copy(&context, &x, &x), TSV_ERROR_VALUE, "both scratch_alloc and");
  context = (tsv_context){.struct_size = sizeof context, .threads = -1};
  assert_refused(tsv_copy(&context, &x, &x), TSV_ERROR_VALUE, "-1 threads");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_failed_allocation_leaves_the_outputs_alone),
      cmocka_unit_test(misaligned_scratch_is_refused_and_given_back),
      cmocka_unit_test(elementwise_calls_take_no_scratch),
      cmocka_unit_test(the_callers_executor_does_the_work),
      cmocka_unit_test(contexts_from_other_versions_are_read),
      cmocka_unit_test(bad_contexts_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
