/* The registry and the pool: when they start, several callers at once, and fork(). */
#include "support.h"
#include "workload.h"

#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ELEMENTS = 608 * 672, CALLERS = 6, CHILD_SECONDS = 30 };

static bool fills_right(int32_t *data, int64_t elements, int32_t value) {
  const DLTensor out = TENSOR(data, TSV_INT32, elements), scalar = tsv_scalar(&value, TSV_INT32);
  bool right = tsv_fill(NULL, &out, &scalar) == TSV_OK;
  for (int64_t k = 0; k < elements; k++)
    right &= data[k] == value;
  return right;
}

static int worker_count(void) {
  glob_t names;
  int count = 0;
  assert_int_equal(glob("/proc/self/task/*/comm", 0, NULL, &names), 0);
  for (size_t k = 0; k < names.gl_pathc; k++) {
    char name[32];
    FILE *file = fopen(names.gl_pathv[k], "r");
    if (!file) continue; /* a thread that was just ending */
    count += fgets(name, sizeof name, file) && strcmp(name, "tensieve\n") == 0;
    fclose(file);
  }
  globfree(&names);
  return count;
}

static atomic_int mistakes, plugins_loaded;

/* Each of these may be the call that starts a back end. */
static void *start_everything(void *barrier) {
  int32_t data[4];
  DLDevice device;
  pthread_barrier_wait(barrier);
  mistakes += !fills_right(data, COUNT(data), 1);
  tsv_devices(NULL, 0);
  plugins_loaded += tsv_load_plugin(EXAMPLE_PLUGIN) == TSV_OK;
  mistakes += tsv_device_from_name("example", &device) || !tsv_has_kernel(device, 0, TSV_INT32);
  return NULL;
}

TEST(first_calls_may_come_together) {
  pthread_t callers[CALLERS];
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, NULL, CALLERS);
  for (int k = 0; k < CALLERS; k++)
    assert_int_equal(pthread_create(&callers[k], NULL, start_everything, &barrier), 0);
  for (int k = 0; k < CALLERS; k++)
    pthread_join(callers[k], NULL);
  assert_int_equal(mistakes, 0);
  assert_int_equal(plugins_loaded, 1);
}

TEST(workers_start_on_first_need) {
  static int32_t data[ELEMENTS];
  assert_ok(tsv_set_num_threads(3));
  assert_true(fills_right(data, 64, 1));
  assert_int_equal(worker_count(), 0);
  assert_true(fills_right(data, ELEMENTS, 2));
  assert_int_equal(worker_count(), 2);
}

TEST(the_thread_count_is_checked) {
  assert_ok(tsv_set_num_threads(5));
  assert_refused(tsv_set_num_threads(0), TSV_ERROR_VALUE, "from 1 to 1024");
  assert_int_equal(tsv_get_num_threads(), 5);
}

static atomic_bool stop;
static uint64_t right_hashes[32];

static workload open_shared_workload(void) { return open_workload(TSV_FLOAT32, 1500, 48, 700); }

static uint64_t hash_after(size_t call, const workload *w) {
  clear_outputs(w);
  return workload_calls[call](NULL, w) == TSV_OK ? hash_outputs(w) : 0;
}

/* Also takes the registry's lock. */
static bool all_calls_are_right(const workload *w) {
  bool right = tsv_load_plugin(EXAMPLE_PLUGIN ".gone") == TSV_ERROR_RUNTIME;
  for (size_t call = 0; call < workload_call_count; call++)
    right &= hash_after(call, w) == right_hashes[call];
  return right;
}

static void *keep_calling(void *w) {
  for (int round = 0; round < 2 || !stop; round++) {
    mistakes += !all_calls_are_right(w);
    tsv_set_num_threads(2 + round % 3);
  }
  return NULL;
}

static bool child_is_right(const workload *w) {
  static int32_t data[ELEMENTS];
  const pid_t child = fork();
  if (child == 0) {
    alarm(CHILD_SECONDS);
    _exit(!fills_right(data, ELEMENTS, 7) || !all_calls_are_right(w));
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

static void beside_other_callers(int forks) {
  workload own = open_shared_workload(), theirs[CALLERS];
  pthread_t callers[CALLERS];
  assert_ok(tsv_set_num_threads(1));
  for (size_t call = 0; call < workload_call_count; call++)
    assert_int_not_equal(right_hashes[call] = hash_after(call, &own), 0);
  assert_ok(tsv_set_num_threads(4));
  stop = false;
  for (int k = 0; k < CALLERS; k++) {
    theirs[k] = open_shared_workload();
    assert_int_equal(pthread_create(&callers[k], NULL, keep_calling, &theirs[k]), 0);
  }
  for (int k = 0; k < forks; k++)
    mistakes += !child_is_right(&own);
  stop = true;
  for (int k = 0; k < CALLERS; k++) {
    pthread_join(callers[k], NULL);
    close_workload(&theirs[k]);
  }
  close_workload(&own);
  assert_int_equal(mistakes, 0);
}

TEST(many_callers_get_the_bits_of_one) { beside_other_callers(0); }

TEST(a_child_forked_amid_calls_works) {
  if (SANITIZED) {
    print_message("a sanitizer cannot follow fork() among threads\n");
    skip();
  }
  beside_other_callers(20);
}

static void *fail_once(void *unused) {
  tsv_set_num_threads(-7);
  return unused;
}

TEST(each_thread_has_its_own_message) {
  assert_refused(tsv_set_num_threads(-3), TSV_ERROR_VALUE, "-3");
  pthread_t other;
  assert_int_equal(pthread_create(&other, NULL, fail_once, NULL), 0);
  pthread_join(other, NULL);
  assert_non_null(strstr(tsv_last_error(), "-3"));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(first_calls_may_come_together),
      cmocka_unit_test(workers_start_on_first_need),
      cmocka_unit_test(the_thread_count_is_checked),
      cmocka_unit_test(many_callers_get_the_bits_of_one),
      cmocka_unit_test(a_child_forked_amid_calls_works),
      cmocka_unit_test(each_thread_has_its_own_message),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
