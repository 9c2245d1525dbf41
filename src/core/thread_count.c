#include "core/thread_count.h"

#include "core/cpus.h"
#include "core/error.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static pthread_once_t configured = PTHREAD_ONCE_INIT;
static atomic_int default_threads; /* 0 while TENSIEVE_THREADS is invalid */
static atomic_bool chosen;         /* by TENSIEVE_THREADS or tsv_set_num_threads */
static int usable_cpus;            /* the process's, within its quota */

static int clamp(long threads, int most) {
  return threads < 1 ? 1 : threads > most ? most : (int)threads;
}

/* The first of OMP_NUM_THREADS' numbers, which is for the outermost level. The variable belongs to
 * other libraries too, so nonsense in it sets no limit and is no error. */
static long openmp_limit(void) {
  const char *setting = getenv("OMP_NUM_THREADS");
  if (!setting) return MAX_THREADS;
  char *end;
  const long threads = strtol(setting, &end, 10);
  end += strspn(end, " \t");
  return threads >= 1 && (!*end || *end == ',') ? threads : MAX_THREADS;
}

static void configure(void) {
  const char *setting = getenv("TENSIEVE_THREADS");
  if (setting && *setting) {
    char *end;
    const long threads = strtol(setting, &end, 10);
    default_threads = !*end && threads >= 1 && threads <= MAX_THREADS ? (int)threads : 0;
    chosen = true;
    return;
  }
  const cpu_set_t cpus = tsv_process_cpus();
  usable_cpus = clamp(CPU_COUNT(&cpus), clamp(tsv_cpu_quota(), MAX_THREADS));
  default_threads = clamp(openmp_limit(), usable_cpus);
}

tsv_status tsv_default_threads(const char *operation, int32_t *threads) {
  if (!default_threads) pthread_once(&configured, configure);
  *threads = default_threads;
  if (*threads) return TSV_OK;
  return TSV_FAIL(operation, TSV_ERROR_VALUE, "TENSIEVE_THREADS must be a number from 1 to %d",
                  MAX_THREADS);
}

int tsv_get_num_threads(void) {
  pthread_once(&configured, configure);
  const int threads = default_threads;
  return threads ? threads : 1;
}

tsv_status tsv_set_num_threads(int threads) {
  if (threads < 1 || threads > MAX_THREADS)
    return TSV_FAIL("set_num_threads", TSV_ERROR_VALUE, "threads is %d; it must be from 1 to %d",
                    threads, MAX_THREADS);
  pthread_once(&configured, configure);
  default_threads = threads;
  chosen = true;
  return TSV_OK;
}

int tsv_threads_for(int framework_threads) {
  pthread_once(&configured, configure);
  return chosen ? default_threads : clamp(framework_threads, usable_cpus);
}
