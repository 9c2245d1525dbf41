/* The default number of threads, on a mock machine of 64 CPUs whose /proc and /sys are folders of
 * the test's own. The library reads its settings once, so each question is put in a new child. */
#include "support.h"

#include <ftw.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CPUS = 64 };

static char tree[PATH_MAX];

FILE *__real_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode) {
  char moved[2 * PATH_MAX];
  snprintf(moved, sizeof moved, "%s%s", tree, path);
  return __real_fopen(moved, mode);
}

int __wrap_sched_getaffinity(pid_t thread, size_t bytes, cpu_set_t *cpus) {
  (void)thread;
  CPU_ZERO_S(bytes, cpus);
  for (size_t cpu = 0; cpu < CPUS; cpu++)
    CPU_SET_S(cpu, bytes, cpus);
  return 0;
}

static int make_tree(void **state) {
  (void)state;
  unsetenv("TENSIEVE_THREADS");
  unsetenv("OMP_NUM_THREADS");
  snprintf(tree, sizeof tree, "%s/tensieve-XXXXXX", P_tmpdir);
  return !mkdtemp(tree);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

static int remove_tree(void **state) {
  (void)state;
  return nftw(tree, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *path, const char *text) {
  for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
    char folder[2 * PATH_MAX];
    snprintf(folder, sizeof folder, "%s%.*s", tree, (int)(slash - path), path);
    mkdir(folder, 0700);
  }
  FILE *file = __wrap_fopen(path, "w");
  assert_non_null(file);
  fputs(text, file);
  fclose(file);
}

static int in_child(int (*question)(int), int argument) {
  const pid_t child = fork();
  if (child == 0) _exit(question(argument));
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_true(WIFEXITED(status));
  return WEXITSTATUS(status);
}

/* The default, after setting it unless `setting` is 0. */
static int threads_after(int setting) {
  if (setting) tsv_set_num_threads(setting);
  return tsv_get_num_threads();
}

static int default_threads(void) { return in_child(threads_after, 0); }

static void mount_v2(void) {
  put("/proc/self/mountinfo", "21 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
                              "30 21 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n");
}

static void limit_to_three_cpus(void) {
  mount_v2();
  put("/proc/self/cgroup", "0::/\n");
  put("/sys/fs/cgroup/cpu.max", "300000 100000\n");
}

TEST(without_control_groups_every_cpu_counts) { assert_int_equal(default_threads(), CPUS); }

TEST(a_quota_is_rounded_up) {
  static const struct {
    const char *text;
    int threads;
  } quotas[] = {{"100000 100000\n", 1},         {"1000 100000\n", 1},       {"100001 100000\n", 2},
                {"125000 50000\n", 3},          {"max 100000\n", CPUS},     {"", CPUS},
                {"100000 0\n", CPUS},           {"9000000 100000\n", CPUS}, {"nonsense\n", CPUS},
                {"17592186044415 1000\n", CPUS}};
  limit_to_three_cpus();
  for (size_t k = 0; k < COUNT(quotas); k++) {
    put("/sys/fs/cgroup/cpu.max", quotas[k].text);
    assert_int_equal(default_threads(), quotas[k].threads);
  }
}

TEST(the_least_quota_of_nested_groups_holds) {
  mount_v2();
  put("/proc/self/cgroup", "0::/pods/pod:1/task\n");
  put("/sys/fs/cgroup/other/cpu.max", "100000 100000\n");
  put("/sys/fs/cgroup/pods/cpu.max", "500000 100000\n");
  put("/sys/fs/cgroup/pods/pod:1/cpu.max", "max 100000\n");
  put("/sys/fs/cgroup/pods/pod:1/task/cpu.max", "700000 100000\n");
  assert_int_equal(default_threads(), 5);
  put("/sys/fs/cgroup/pods/pod:1/task/cpu.max", "200000 100000\n");
  assert_int_equal(default_threads(), 2);
}

TEST(version_1_is_read_where_the_container_mounts_its_own_group) {
  put("/proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/a\\x2db/inner\n0::/\n");
  put("/proc/self/mountinfo",
      "31 21 0:27 / /sys/cpuset rw - cgroup cgroup rw,cpuset\n"
      "32 21 0:28 /docker/a /sys/other rw - cgroup cgroup rw,cpu,cpuacct\n"
      "33 21 0:28 /docker/a\\134x2db /sys/cpu\\040time rw - cgroup cgroup rw,cpu,cpuacct\n"
      "34 21 0:29 / /sys/unified rw - cgroup2 cgroup2 rw\n");
  put("/sys/cpuset/cpu.cfs_quota_us", "100000\n");
  put("/sys/cpuset/cpu.cfs_period_us", "100000\n");
  put("/sys/other/cpu.cfs_quota_us", "100000\n");
  put("/sys/other/cpu.cfs_period_us", "100000\n");
  put("/sys/cpu time/inner/cpu.cfs_quota_us", "-1\n");
  put("/sys/cpu time/inner/cpu.cfs_period_us", "100000\n");
  assert_int_equal(default_threads(), CPUS);
  put("/sys/cpu time/cpu.cfs_quota_us", "350000\n");
  put("/sys/cpu time/cpu.cfs_period_us", "100000\n");
  assert_int_equal(default_threads(), 4);
}

TEST(malformed_lines_are_passed_over) {
  limit_to_three_cpus();
  put("/proc/self/cgroup", "\nnonsense\n1:cpu\n1:cpu:/\n0::/");
  put("/proc/self/mountinfo", "\n - \n - cgroup\n1 - cgroup2 none\n"
                              "30 21 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw");
  assert_int_equal(default_threads(), 3);
}

TEST(omp_num_threads_is_a_limit) {
  static const struct {
    const char *text;
    int threads;
  } settings[] = {{"1", 1},    {"6,2", 6},   {" 5 ", 5},   {"999", CPUS}, {"", CPUS},
                  {"0", CPUS}, {"-2", CPUS}, {"4x", CPUS}, {"all", CPUS}};
  for (size_t k = 0; k < COUNT(settings); k++) {
    setenv("OMP_NUM_THREADS", settings[k].text, 1);
    assert_int_equal(default_threads(), settings[k].threads);
  }
  setenv("OMP_NUM_THREADS", "8", 1);
  limit_to_three_cpus();
  assert_int_equal(default_threads(), 3);
}

TEST(a_framework_gets_its_own_number_within_the_quota) {
  setenv("OMP_NUM_THREADS", "1", 1);
  assert_int_equal(in_child(tsv_threads_for, 100), CPUS);
  limit_to_three_cpus();
  assert_int_equal(in_child(tsv_threads_for, 2), 2);
  assert_int_equal(in_child(tsv_threads_for, 8), 3);
  assert_int_equal(in_child(tsv_threads_for, 0), 1);
  assert_int_equal(in_child(tsv_threads_for, -1), 1);
}

static int framework_threads_after(int setting) {
  tsv_set_num_threads(setting);
  return tsv_threads_for(2);
}

TEST(our_own_settings_win) {
  setenv("OMP_NUM_THREADS", "1", 1);
  limit_to_three_cpus();
  assert_int_equal(in_child(threads_after, 7), 7);
  assert_int_equal(in_child(framework_threads_after, 7), 7);
  setenv("TENSIEVE_THREADS", "9", 1);
  assert_int_equal(default_threads(), 9);
  assert_int_equal(in_child(tsv_threads_for, 2), 9);
  assert_int_equal(in_child(framework_threads_after, 7), 7);
}

static int status_of_a_call(int framework_threads) {
  float value = 0;
  const DLTensor out = TENSOR(&value, TSV_FLOAT32, 1), one = tsv_scalar(&(int){1}, TSV_INT32);
  const tsv_context context = {.struct_size = sizeof context,
                               .threads = tsv_threads_for(framework_threads)};
  return (int)tsv_fill(&context, &out, &one);
}

TEST(an_invalid_setting_of_ours_is_an_error_in_a_framework_too) {
  assert_int_equal(in_child(status_of_a_call, 2), TSV_OK);
  setenv("TENSIEVE_THREADS", "many", 1);
  assert_int_equal(in_child(status_of_a_call, 2), TSV_ERROR_VALUE);
}

#define IN_A_NEW_TREE(test) cmocka_unit_test_setup_teardown(test, make_tree, remove_tree)

int main(void) {
  const struct CMUnitTest tests[] = {
      IN_A_NEW_TREE(without_control_groups_every_cpu_counts),
      IN_A_NEW_TREE(a_quota_is_rounded_up),
      IN_A_NEW_TREE(the_least_quota_of_nested_groups_holds),
      IN_A_NEW_TREE(version_1_is_read_where_the_container_mounts_its_own_group),
      IN_A_NEW_TREE(malformed_lines_are_passed_over),
      IN_A_NEW_TREE(omp_num_threads_is_a_limit),
      IN_A_NEW_TREE(a_framework_gets_its_own_number_within_the_quota),
      IN_A_NEW_TREE(our_own_settings_win),
      IN_A_NEW_TREE(an_invalid_setting_of_ours_is_an_error_in_a_framework_too),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
