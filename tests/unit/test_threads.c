/* The pool: when it starts, several callers at once, and fork(). */
#include "support.h"

#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ELEMENTS = 608 * 672, CALLERS = 4, CHILD_SECONDS = 30 };

static bool fills_right(int32_t *data, int64_t elements, int32_t value) {
  const DLTensor out = TENSOR(data, TSV_INT32, elements), scalar = tsv_scalar(&value, TSV_INT32);
  bool right = tsv_fill(NULL, &out, &scalar) == TSV_OK;
  for (int64_t k = 0; k < elements; k++)
    right &= data[k] == value;
  return right;
}

static size_t thread_count(void) {
  glob_t tasks;
  assert_int_equal(glob("/proc/self/task/*", 0, NULL, &tasks), 0);
  const size_t count = tasks.gl_pathc;
  globfree(&tasks);
  return count;
}

TEST(workers_start_on_first_need) {
  static int32_t data[ELEMENTS];
  const size_t before = thread_count();
  assert_ok(tsv_set_num_threads(3));
  assert_true(fills_right(data, 64, 1));
  assert_int_equal(thread_count(), before);
  assert_true(fills_right(data, ELEMENTS, 2));
  assert_true(thread_count() >= before + 2);
}

TEST(the_thread_count_is_checked) {
  assert_ok(tsv_set_num_threads(5));
  assert_refused(tsv_set_num_threads(0), TSV_ERROR_VALUE, "from 1 to 1024");
  assert_int_equal(tsv_get_num_threads(), 5);
}

static atomic_bool stop;
static atomic_int wrong_fills;

static void *keep_filling(void *data) {
  for (int32_t round = 0; round < 50 || !stop; round++)
    wrong_fills += !fills_right(data, ELEMENTS, round);
  return NULL;
}

static bool child_fills_right(void) {
  static int32_t data[ELEMENTS];
  const pid_t child = fork();
  if (child == 0) {
    alarm(CHILD_SECONDS);
    _exit(!fills_right(data, ELEMENTS, 7));
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

static void beside_other_callers(int forks) {
  static int32_t data[CALLERS][ELEMENTS];
  pthread_t callers[CALLERS];
  assert_ok(tsv_set_num_threads(4));
  stop = false;
  for (int k = 0; k < CALLERS; k++)
    assert_int_equal(pthread_create(&callers[k], NULL, keep_filling, data[k]), 0);
  for (int k = 0; k < forks; k++)
    wrong_fills += !child_fills_right();
  stop = true;
  for (int k = 0; k < CALLERS; k++)
    pthread_join(callers[k], NULL);
  assert_int_equal(wrong_fills, 0);
}

TEST(callers_share_the_pool) { beside_other_callers(0); }

TEST(a_child_forked_amid_calls_works) { beside_other_callers(20); }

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
      cmocka_unit_test(workers_start_on_first_need),
      cmocka_unit_test(the_thread_count_is_checked),
      cmocka_unit_test(callers_share_the_pool),
      cmocka_unit_test(a_child_forked_amid_calls_works),
      cmocka_unit_test(each_thread_has_its_own_message),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
