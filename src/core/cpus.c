/* Linux keeps a CPU mask for each thread, and none for a process. An OpenMP runtime that is told to
 * bind its threads narrows the main thread's mask to one "place", libgomp as soon as it is loaded.
 * Only that runtime still knows the mask that the process was started with. */
#include "core/cpus.h"

#include <dlfcn.h>
#include <link.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Each Python package may bring a copy of its own. */
enum { MAX_RUNTIMES = 16 };

typedef struct runtime_paths {
  int count;
  char *paths[MAX_RUNTIMES];
} runtime_paths;

static int note_runtime(struct dl_phdr_info *object, size_t size, void *found) {
  (void)size;
  runtime_paths *runtimes = found;
  const char *path = object->dlpi_name;
  const bool is_runtime =
      strstr(path, "libgomp") || strstr(path, "libomp") || strstr(path, "libiomp");
  if (is_runtime && (runtimes->paths[runtimes->count] = strdup(path))) runtimes->count++;
  return runtimes->count == MAX_RUNTIMES;
}

/* Adds all of a runtime's places to `cpus` if one of them is `mask`. Any other mask was set by the
 * program itself, and stands. */
static void add_places(void *runtime, const cpu_set_t *mask, cpu_set_t *cpus) {
  int (*const place_count)(void) = (int (*)(void))dlsym(runtime, "omp_get_num_places");
  int (*const place_size)(int) = (int (*)(int))dlsym(runtime, "omp_get_place_num_procs");
  void (*const place_ids)(int, int *) =
      (void (*)(int, int *))dlsym(runtime, "omp_get_place_proc_ids");
  if (!place_count || !place_size || !place_ids) return;

  bool bound = false;
  cpu_set_t all = *cpus;
  for (int place = place_count() - 1; place >= 0; place--) {
    const int size = place_size(place);
    int ids[CPU_SETSIZE];
    if (size > CPU_SETSIZE) return;
    place_ids(place, ids);
    cpu_set_t own = {0};
    for (int k = 0; k < size; k++)
      CPU_SET((size_t)ids[k], &own);
    bound |= CPU_EQUAL(&own, mask);
    CPU_OR(&all, &all, &own);
  }
  if (bound) *cpus = all;
}

/* A question starts a runtime that is idle, so none is asked unless it may have bound a thread. */
static bool openmp_binds_threads(void) {
  return getenv("OMP_PROC_BIND") || getenv("OMP_PLACES") || getenv("GOMP_CPU_AFFINITY") ||
         getenv("KMP_AFFINITY");
}

cpu_set_t tsv_process_cpus(void) {
  cpu_set_t of_main_thread = {0}, cpus = {0};
  sched_getaffinity(getpid(), sizeof of_main_thread, &of_main_thread);
  sched_getaffinity(0, sizeof cpus, &cpus);
  CPU_OR(&cpus, &cpus, &of_main_thread);
  if (!openmp_binds_threads()) return cpus;

  runtime_paths runtimes = {0};
  dl_iterate_phdr(note_runtime, &runtimes);
  for (int k = 0; k < runtimes.count; k++) {
    void *runtime = dlopen(runtimes.paths[k], RTLD_LAZY | RTLD_NOLOAD);
    free(runtimes.paths[k]);
    if (!runtime) continue;
    add_places(runtime, &of_main_thread, &cpus);
    dlclose(runtime);
  }
  return cpus;
}
