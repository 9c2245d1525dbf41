#include "report.h"

#include "arena.h"
#include "sanitizer.h"

#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

typedef struct text {
  char chars[2048];
} text;

jmp_buf case_exit;
static const char *case_name;
static text rerun, notes, why, crash;

static void append_list(text *to, const char *format, va_list arguments) {
  size_t length = strlen(to->chars);
  vsnprintf(to->chars + length, sizeof to->chars - length, format, arguments);
}

__attribute__((format(printf, 2, 3))) static void append(text *to, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_list(to, format, arguments);
  va_end(arguments);
}

static void print_crash(void) { (void)!write(STDOUT_FILENO, crash.chars, strlen(crash.chars)); }

static void on_crash(int number) {
  print_crash();
  raise(number);
}

void catch_crashes(void) {
#if ADDRESS_SANITIZER
  __sanitizer_set_death_callback(print_crash);
#endif
  /* The sanitizer has more to say about the last three. */
  static const int signals[] = {SIGTERM, SIGABRT, SIGILL, SIGSEGV, SIGBUS, SIGFPE};
  struct sigaction action = {.sa_handler = on_crash, .sa_flags = (int)SA_RESETHAND};
  for (int i = 0; i < LENGTH(signals) - 3 * ADDRESS_SANITIZER; i++)
    sigaction(signals[i], &action, NULL);
}

void begin_report(const char *name, const char *command) {
  case_name = name;
  rerun.chars[0] = notes.chars[0] = why.chars[0] = crash.chars[0] = '\0';
  if (command) append(&rerun, "  rerun: %s --only %s\n", command, name);
  append(&crash, "DIED in %s\n%s", name, rerun.chars);
}

void note(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append(&notes, "  ");
  append_list(&notes, format, arguments);
  append(&notes, "\n");
  va_end(arguments);
}

void end_case(outcome how, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  append_list(&why, format, arguments);
  va_end(arguments);
  longjmp(case_exit, (int)how);
}

const char *reason(void) { return why.chars; }

static void append_numbers(text *to, const char *label, const int64_t *numbers, int count) {
  append(to, "%s(", label);
  for (int i = 0; i < count; i++)
    append(to, "%s%" PRId64, i > 0 ? ", " : "", numbers[i]);
  append(to, ")");
}

static void print_tensor(const tensor *t) {
  text line = {""};
  append(&line, "  %-14s %s", t->name, tsv_dtype_name(t->initial.dtype));
  if (t->is_scalar) {
    append(&line, " scalar %s", format_element(t->scalar, t->initial.dtype, 0));
  } else {
    append_numbers(&line, " ", t->initial.shape.extents, t->initial.shape.rank);
    append_numbers(&line, ", strides ", t->strides, t->initial.shape.rank);
    append(&line, "%s, at byte %td (%td past a multiple of 256)%s",
           t->live.strides ? "" : " as NULL", t->initial.data - arena.initial,
           (t->initial.data - arena.initial) % 256, t->layout & ON_HOST ? " on the host" : "");
  }
  puts(line.chars);
}

void print_failure(bool in_full) {
  printf("FAILED %s: %s\n", case_name, why.chars);
  if (!in_full) return;
  fputs(notes.chars, stdout);
  for (int i = 0; i < tensor_count; i++)
    print_tensor(&tensors[i]);
  fputs(rerun.chars, stdout);
}

const char *format_element(const char *at, tsv_dtype dtype, int slot) {
  static text slots[2];
  text *result = &slots[slot];
  result->chars[0] = '\0';
  if (ref_is_float(dtype))
    append(result, "%.*g ", ref_width(dtype) > 4 ? 17 : 9, ref_load(at, ref_part_type(dtype)));
  append(result, "<0x");
  for (int64_t byte = ref_width(dtype) - 1; byte >= 0; byte--)
    append(result, "%02x", (unsigned char)at[byte]);
  append(result, ">");
  return result->chars;
}

const char *format_place(const ref_shape *shape, int64_t place) {
  static text result;
  int64_t coordinates[REF_MAX_RANK];
  for (int axis = shape->rank - 1; axis >= 0; axis--) {
    coordinates[axis] = place % shape->extents[axis];
    place /= shape->extents[axis];
  }
  result.chars[0] = '\0';
  append_numbers(&result, "", coordinates, shape->rank);
  return result.chars;
}
