/* Each allocation, thread creation and module load fails in turn. The call must give a status, lose
 * nothing, leave its outputs alone, and work once the fault is gone. The linker sends the static
 * library's calls of the C library through the wrappers below. */
#include "support.h"
#include "workload.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct resource {
  int allowed; /* before the next request fails; none fails while this is negative */
  int held;
} resource;

static resource memory = {.allowed = -1}, threads = {.allowed = -1}, modules = {.allowed = -1};

static bool grant(resource *r) {
  if (r->allowed == 0) return false;
  r->allowed--;
  r->held++;
  return true;
}

int __real_posix_memalign(void **block, size_t alignment, size_t bytes);
int __wrap_posix_memalign(void **block, size_t alignment, size_t bytes) {
  return grant(&memory) ? __real_posix_memalign(block, alignment, bytes) : ENOMEM;
}

void *__real_calloc(size_t count, size_t bytes);
void *__wrap_calloc(size_t count, size_t bytes) {
  return grant(&memory) ? __real_calloc(count, bytes) : NULL;
}

/* A thread's workspace, which it keeps. */
static atomic_bool denies_workspaces;
static atomic_int workspaces_denied;
void *__real_aligned_alloc(size_t alignment, size_t bytes);
void *__wrap_aligned_alloc(size_t alignment, size_t bytes) {
  workspaces_denied += denies_workspaces;
  return denies_workspaces ? NULL : __real_aligned_alloc(alignment, bytes);
}

void __real_free(void *block);
void __wrap_free(void *block) {
  if (block) memory.held--;
  __real_free(block);
}

int __real_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*main)(void *),
                          void *arg);
int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *how, void *(*main)(void *),
                          void *arg) {
  return grant(&threads) ? __real_pthread_create(thread, how, main, arg) : EAGAIN;
}

/* A real failure, so that dlerror has a reason. */
void *__real_dlopen(const char *path, int mode);
void *__wrap_dlopen(const char *path, int mode) {
  return __real_dlopen(grant(&modules) ? path : NOT_A_LIBRARY, mode);
}

/* Makes the CUDA module seem to be there, whether it was built or not. */
char *__real_realpath(const char *path, char *resolved);
char *__wrap_realpath(const char *path, char *resolved) {
  return __real_realpath(strstr(path, "tensieve-cuda.so") ? NOT_A_LIBRARY : path, resolved);
}

int __wrap_access(const char *path, int mode) {
  (void)path, (void)mode;
  return 0;
}

static workload large_workload(void) { return open_workload(TSV_BFLOAT16, 10000, 12, 3000); }

TEST(a_thread_that_cannot_start_fails_the_call) {
  enum { THREADS = 4 };
  assert_ok(tsv_set_num_threads(THREADS));
  workload w = large_workload();
  const uint64_t untouched = hash_outputs(&w);
  const int blocks = memory.held;
  for (int running = 1; running < THREADS; running++) {
    char advice[32];
    snprintf(advice, sizeof advice, "at most %d", running);
    threads.allowed = running > 1;
    for (size_t k = 0; k < workload_call_count; k++)
      assert_refused(workload_calls[k](NULL, &w), TSV_ERROR_RUNTIME, advice);
    assert_int_equal(hash_outputs(&w), untouched);
    assert_int_equal(memory.held, blocks);

    const tsv_context advised = {.struct_size = sizeof advised, .threads = running};
    assert_ok(workload_calls[0](&advised, &w));
    clear_outputs(&w);
  }
  threads.allowed = -1;
  assert_ok(workload_calls[0](NULL, &w));
  assert_int_equal(threads.held, THREADS - 1);
  close_workload(&w);
}

TEST(small_tensors_that_broadcast_to_much_work_need_threads_too) {
  static float x[1000], out[10];
  static bool mask[1000];
  const DLTensor column = TENSOR(x, TSV_FLOAT32, 1000, 1), row = TENSOR(mask, TSV_BOOL, 1000);
  const DLTensor packed = TENSOR(out, TSV_FLOAT32, 10);
  const tsv_context many = {.struct_size = sizeof many, .threads = 100};
  threads.allowed = 0;
  assert_refused(tsv_masked_select_padded(&many, &column, &row, NULL, NULL, &packed, NULL),
                 TSV_ERROR_RUNTIME, "cannot start thread");
  assert_ok(tsv_copy(&many, &packed, &packed));
  threads.allowed = -1;
}

TEST(each_allocation_of_scratch_can_fail) {
  workload w = large_workload();
  const uint64_t untouched = hash_outputs(&w);
  const int blocks = memory.held;
  int failures = 0;
  for (size_t k = 0; k < workload_call_count; k++) {
    for (int allowed = 0;; allowed++, failures++) {
      memory.allowed = allowed;
      const tsv_status status = workload_calls[k](NULL, &w);
      memory.allowed = -1;
      assert_int_equal(memory.held, blocks);
      if (status == TSV_OK) break;
      assert_refused(status, TSV_ERROR_MEMORY, "cannot allocate");
      assert_int_equal(hash_outputs(&w), untouched);
    }
    clear_outputs(&w);
  }
  assert_true(failures >= 4);
  close_workload(&w);
}

/* Returns the hash of every call's results, or 0. */
static uint64_t hash_all_calls(const workload *w) {
  const tsv_context alone = {.struct_size = sizeof alone, .threads = 1};
  uint64_t hash = 1;
  for (size_t k = 0; k < workload_call_count; k++) {
    clear_outputs(w);
    if (workload_calls[k](&alone, w) != TSV_OK) return 0;
    hash = hash * 31 + hash_outputs(w);
  }
  return hash;
}

static uint64_t hash_without_workspace;

static void *hash_on_a_new_thread(void *w) {
  hash_without_workspace = hash_all_calls(w);
  return NULL;
}

TEST(a_thread_does_without_a_workspace_of_its_own) {
  workload w = large_workload();
  pthread_t thread;
  denies_workspaces = true;
  assert_int_equal(pthread_create(&thread, NULL, hash_on_a_new_thread, &w), 0);
  pthread_join(thread, NULL);
  denies_workspaces = false;
  assert_true(workspaces_denied > 1);
  assert_int_not_equal(hash_without_workspace, 0);
  assert_int_equal(hash_without_workspace, hash_all_calls(&w));
  close_workload(&w);
}

TEST(each_allocation_of_a_tensor_can_fail) {
  const int blocks = memory.held;
  for (int allowed = 0; allowed < 2; allowed++) {
    DLTensor made = {0};
    memory.allowed = allowed;
    assert_refused(tsv_tensor_alloc((DLDevice){kDLCPU, 0}, TSV_INT8, 1, (int64_t[]){9}, &made),
                   TSV_ERROR_MEMORY, "tensor_alloc");
    assert_null(made.shape);
    assert_int_equal(memory.held, blocks);
  }
  memory.allowed = -1;
}

TEST(a_module_that_cannot_load_leaves_its_device_absent) {
  int32_t data[] = {1, 2};
  const DLTensor here = TENSOR(data, TSV_INT32, 2);
  DLTensor there = here;
  there.device = (DLDevice){kDLCUDA, 0};
  const int blocks = memory.held;
  assert_refused(tsv_copy(NULL, &there, &here), TSV_ERROR_UNSUPPORTED, "absent: cannot load");
  assert_memory_equal(data, ((int32_t[]){1, 2}), sizeof data);
  assert_int_equal(memory.held, blocks);
  assert_int_equal(tsv_devices(NULL, 0), 1);
}

TEST(a_plugin_that_failed_to_load_can_be_loaded_again) {
  const int devices = tsv_devices(NULL, 0), blocks = memory.held;
  modules.allowed = 0;
  assert_refused(tsv_load_plugin(EXAMPLE_PLUGIN), TSV_ERROR_RUNTIME, "cannot load");
  modules.allowed = -1;
  memory.allowed = 0;
  assert_refused(tsv_load_plugin(EXAMPLE_PLUGIN), TSV_ERROR_MEMORY, "out of memory");
  memory.allowed = -1;
  assert_int_equal(memory.held, blocks);
  assert_int_equal(tsv_devices(NULL, 0), devices);
  assert_ok(tsv_load_plugin(EXAMPLE_PLUGIN));
  assert_true(tsv_devices(NULL, 0) > devices);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_thread_that_cannot_start_fails_the_call),
      cmocka_unit_test(small_tensors_that_broadcast_to_much_work_need_threads_too),
      cmocka_unit_test(each_allocation_of_scratch_can_fail),
      cmocka_unit_test(a_thread_does_without_a_workspace_of_its_own),
      cmocka_unit_test(each_allocation_of_a_tensor_can_fail),
      cmocka_unit_test(a_module_that_cannot_load_leaves_its_device_absent),
      cmocka_unit_test(a_plugin_that_failed_to_load_can_be_loaded_again),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
