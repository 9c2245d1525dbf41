/* How many threads a call on the CPU uses. */
#ifndef TSV_CORE_THREAD_COUNT_H
#define TSV_CORE_THREAD_COUNT_H

#include <tensieve/tensieve.h>

enum { MAX_THREADS = 1024 };

/* tsv_get_num_threads, but a TENSIEVE_THREADS that makes no sense is an error. */
tsv_status tsv_default_threads(const char *operation, int32_t *threads);

#endif
