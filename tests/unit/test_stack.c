/* Every call on the CPU fits a thread's stack of 64 KiB, and leaves 24 of them to its caller. Each
 * runs here on a stack that is filled with a pattern, which shows how deep it went. */
#include "support.h"
#include "workload.h"

#include <pthread.h>

enum { MOST_BYTES = 40 << 10, STACK_BYTES = 512 << 10, PATTERN = 0xa5 };

static _Alignas(4096) unsigned char stack[STACK_BYTES];

typedef struct attempt {
  workload_call call;
  const workload *w;
  tsv_status status;
  const unsigned char *frame; /* from which the call is made */
} attempt;

static void *make_call(void *arg) {
  attempt *a = arg;
  a->frame = __builtin_frame_address(0);
  a->status = a->call(NULL, a->w);
  return NULL;
}

static size_t bytes_used_by(workload_call call, const workload *w) {
  attempt a = {.call = call, .w = w};
  pthread_attr_t how;
  pthread_t thread;
  memset(stack, PATTERN, sizeof stack);
  pthread_attr_init(&how);
  assert_int_equal(pthread_attr_setstack(&how, stack, sizeof stack), 0);
  assert_int_equal(pthread_create(&thread, &how, make_call, &a), 0);
  pthread_join(thread, NULL);
  pthread_attr_destroy(&how);
  assert_int_equal(a.status, TSV_OK);
  const unsigned char *deepest = stack;
  while (*deepest == PATTERN)
    deepest++;
  return (size_t)(a.frame - deepest);
}

/* Beyond the workload's own calls, those whose operations have the largest frames. */

static DLTensor one_row_of(DLTensor t, int64_t *shape) {
  shape[0] = 1;
  shape[1] = t.shape[1];
  t.shape = shape;
  return t;
}

static tsv_status masked_scatter(const tsv_context *context, const workload *w) {
  DLTensor turned = w->x;
  turned.strides = (int64_t[]){1, w->x.shape[0]};
  return tsv_masked_scatter(context, &w->x, &w->mask, &turned, NULL, &w->out);
}

static tsv_status masked_scatter_grad(const tsv_context *context, const workload *w) {
  const DLTensor x_grad = one_row_of(w->table_out, (int64_t[2]){0});
  DLTensor turned = w->out;
  turned.strides = (int64_t[]){1, w->x.shape[0]};
  return tsv_masked_scatter_grad(context, &w->x, &w->mask, NULL, &x_grad, &turned);
}

static tsv_status summed_select_grad(const tsv_context *context, const workload *w) {
  const DLTensor x_grad = one_row_of(w->table_out, (int64_t[2]){0});
  const tsv_selection_options options = {.struct_size = sizeof options, .padded = true};
  DLTensor out_grad = w->x;
  out_grad.ndim = 1;
  return tsv_masked_select_grad(context, &out_grad, &w->mask, &options, &x_grad);
}

static tsv_status masked_count(const tsv_context *context, const workload *w) {
  return tsv_masked_count(context, &w->x, &w->mask, NULL, &(int64_t){0});
}

static tsv_status add_from_a_turned_table(const tsv_context *context, const workload *w) {
  DLTensor turned = w->table;
  turned.strides = (int64_t[]){1, w->table.shape[0]};
  return tsv_index_add(context, &turned, &w->index, &w->x, 0, NULL, &w->table_out);
}

static tsv_status fill_in_place(const tsv_context *context, const workload *w) {
  return tsv_masked_fill(context, &w->out, &w->mask, &w->x, &w->out);
}

static const workload_call deep_calls[] = {masked_scatter,          masked_scatter_grad,
                                           summed_select_grad,      masked_count,
                                           add_from_a_turned_table, fill_in_place};

static void check_calls(const char *name, const workload_call *calls, size_t count) {
  static const int64_t problems[][3] = {{4, 4, 3},      {512, 512, 100},  {20000, 1, 50},
                                        {20000, 12, 9}, {3000, 12, 9000}, {6, 40000, 4}};
  if (SANITIZED) skip(); /* its frames are far larger */
  size_t most = 0;
  for (size_t k = 0; k < 2 * COUNT(problems); k++) {
    const int64_t *p = problems[k / 2];
    const workload w = open_workload(k % 2 ? TSV_BFLOAT16 : TSV_FLOAT32, p[0], p[1], p[2]);
    for (size_t call = 0; call < count; call++) {
      const size_t bytes = bytes_used_by(calls[call], &w);
      if (bytes > MOST_BYTES)
        print_error("%s[%zu] takes %zu bytes in problem %zu\n", name, call, bytes, k);
      if (bytes > most) most = bytes;
    }
    close_workload(&w);
  }
  print_message("%s take up to %zu bytes\n", name, most);
  assert_in_range(most, 1, MOST_BYTES);
}

TEST(each_kernel_fits_a_small_stack) {
  check_calls("workload_calls", workload_calls, workload_call_count);
}

TEST(the_deepest_operations_fit_a_small_stack) {
  check_calls("deep_calls", deep_calls, COUNT(deep_calls));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_kernel_fits_a_small_stack),
      cmocka_unit_test(the_deepest_operations_fit_a_small_stack),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
