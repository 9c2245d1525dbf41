#include "core/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[MESSAGE_BYTES];
static _Thread_local bool is_bad_data;

const char *tsv_last_error(void) { return message; }

bool tsv_last_error_is_bad_data(void) { return is_bad_data; }

__attribute__((format(printf, 2, 0))) static void format_message(const char *operation,
                                                                 const char *format, va_list args) {
  /* An argument may be the previous message. */
  char next[MESSAGE_BYTES];
  const int prefix = snprintf(next, sizeof next, "%.200s: ", operation);
  vsnprintf(next + prefix, sizeof next - (size_t)prefix, format, args);
  memcpy(message, next, strlen(next) + 1);
  is_bad_data = false;
}

void tsv_set_message(const char *operation, const char *format, ...) {
  va_list args;
  va_start(args, format);
  format_message(operation, format, args);
  va_end(args);
}

tsv_status tsv_call_fail(const tsv_call *call, tsv_status status, const char *format, ...) {
  va_list args;
  va_start(args, format);
  format_message(call->operation, format, args);
  va_end(args);
  return status;
}

/* The argument that holds the selected elements one after the other. */
static const char *packed_argument(const char *operation) {
  const bool is_gradient = strstr(operation, "_grad");
  if (strstr(operation, "scatter")) return is_gradient ? "source_grad" : "source";
  return is_gradient ? "out_grad" : "out";
}

static tsv_status describe_fault(const tsv_fault *fault) {
  const char *name = fault->operation;
  switch (fault->kind) {
  case TSV_FAULT_INDEX:
    return TSV_FAIL(name, TSV_ERROR_INDEX,
                    "index[%" PRId64 "] is %" PRId64 ", out of range for an axis of %" PRId64 "%s",
                    fault->position, fault->value, fault->limit,
                    fault->value < 0 && fault->value >= -fault->limit
                        ? ", as negative indices are refused"
                        : "");
  case TSV_FAULT_TARGET:
    if (fault->limit == 0)
      return TSV_FAIL(name, TSV_ERROR_INDEX,
                      "the target of row %" PRId64 " is %" PRId64
                      "; it must name one column of the logits, or be ignore_index",
                      fault->position, fault->value);
    return TSV_FAIL(name, TSV_ERROR_INDEX,
                    "the target of row %" PRId64 " is %" PRId64 "; it must be in [0, %" PRId64
                    ") or be ignore_index",
                    fault->position, fault->value, fault->limit);
  case TSV_FAULT_COUNT:
    return TSV_FAIL(name, TSV_ERROR_VALUE,
                    "the mask selects %" PRId64 " elements, but %s has %" PRId64, fault->value,
                    packed_argument(name), fault->limit);
  case TSV_FAULT_PLAN:
    return TSV_FAIL(name, TSV_ERROR_VALUE,
                    "the index plan was not made for %" PRId64 " indices and an axis of %" PRId64,
                    fault->value, fault->limit);
  case TSV_FAULT_OFFSET:
    return TSV_FAIL(name, TSV_ERROR_INDEX,
                    "offsets[%" PRId64 "] is %" PRId64
                    "; offsets must not fall, and must be in [0, %" PRId64 "]",
                    fault->position, fault->value, fault->limit);
  default:
    return TSV_FAIL(name, TSV_ERROR_RUNTIME, "the device recorded an unknown fault, %" PRId64,
                    fault->kind);
  }
}

tsv_status tsv_report_fault(const tsv_fault *fault) {
  const tsv_status status = describe_fault(fault);
  is_bad_data = true;
  return status;
}

shape_text tsv_shape_text(int rank, const int64_t *shape) {
  shape_text result = {"("};
  size_t used = 1;
  for (int axis = 0; axis < rank; axis++)
    used += (size_t)snprintf(result.text + used, sizeof result.text - used, "%s%" PRId64,
                             axis ? ", " : "", shape[axis]);
  snprintf(result.text + used, sizeof result.text - used, "%s", rank == 1 ? ",)" : ")");
  return result;
}
