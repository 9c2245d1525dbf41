/* What the system lets this process use. */
#ifndef TSV_CORE_CPUS_H
#define TSV_CORE_CPUS_H

#include <sched.h>

/* The CPUs that the process may run on now; none if the system does not say. It may take the
 * dynamic loader's lock. */
cpu_set_t tsv_process_cpus(void);

/* How many CPUs' worth of time the process's control groups allow, rounded up; INT_MAX for no
 * limit. */
int tsv_cpu_quota(void);

#endif
