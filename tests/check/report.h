/* How a case ends, and what is printed about it. */
#ifndef CHECK_REPORT_H
#define CHECK_REPORT_H

#include "tensor.h"

#include <setjmp.h>

/* DEVICE_LOST is a failure after which no case can run. */
typedef enum outcome { PASSED, FAILED, SKIPPED, DEVICE_LOST } outcome;

/* Where end_case jumps to, with the outcome. */
extern jmp_buf case_exit;

/* The optional `command` and `--only` with the name rerun the case. */
void begin_report(const char *name, const char *command);

/* From now on a crash prints which case it was in. */
void catch_crashes(void);

/* Adds to what a failure prints about the case, such as its options. */
__attribute__((format(printf, 1, 2))) void note(const char *format, ...);

_Noreturn __attribute__((format(printf, 2, 3))) void end_case(outcome how, const char *format, ...);
#define fail(...) end_case(FAILED, __VA_ARGS__)
#define skip(...) end_case(SKIPPED, __VA_ARGS__)
#define give_up(...) end_case(DEVICE_LOST, __VA_ARGS__)

/* Why the case failed or was skipped. */
const char *reason(void);

/* With `in_full`, also the notes, the tensors and the command. */
void print_failure(bool in_full);

/* These return text that lasts until their next call; `slot`, 0 or 1, keeps two apart. */
const char *format_element(const char *at, tsv_dtype dtype, int slot);
const char *format_place(const ref_shape *shape, int64_t place);

#endif
