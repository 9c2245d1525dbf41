/* The calling thread's error message. */
#ifndef TSV_CORE_ERROR_H
#define TSV_CORE_ERROR_H

#include <tensieve/backend.h>

enum { MESSAGE_BYTES = 1024 };

void tsv_set_message(const char *operation, const char *format, ...)
    __attribute__((cold, format(printf, 2, 3)));

/* Sets the message to "operation: ..." and has the value `status`. A macro, so that compilers and
 * analysers see that the value is a failure. */
#define TSV_FAIL(operation, status, ...)                                                           \
  (tsv_set_message(operation, __VA_ARGS__), (tsv_status)(status))

/* tsv_call's `fail` and `report`. */
tsv_status tsv_call_fail(const tsv_call *call, tsv_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
tsv_status tsv_report_fault(const tsv_fault *fault);

/* A shape as "(2, 3)". As an argument, `tsv_shape_text(...).text` lasts for the call. */
typedef struct shape_text {
  char text[TSV_MAX_PLAN_RANK * 22 + 4];
} shape_text;
shape_text tsv_shape_text(int rank, const int64_t *shape);

#endif
