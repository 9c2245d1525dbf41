#ifndef TSV_TESTS_UNIT_SUPPORT_H
#define TSV_TESTS_UNIT_SUPPORT_H

#include <tensieve/tensieve.h>

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

/* A sanitizer needs terabytes of address space, and cannot follow fork() among threads. */
#ifndef SANITIZED
#define SANITIZED 0
#endif

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A row-major host tensor with these extents. */
#define TENSOR(data, dtype, ...)                                                                   \
  tsv_host_tensor(data, dtype, COUNT(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__})

#define assert_ok(call)                                                                            \
  do {                                                                                             \
    if ((call) != TSV_OK) fail_msg("%s", tsv_last_error());                                        \
  } while (0)

/* The call fails with `status`, and its message contains `words`. */
#define assert_refused(call, status, words)                                                        \
  do {                                                                                             \
    assert_int_equal(call, status);                                                                \
    if (!strstr(tsv_last_error(), words)) fail_msg("no \"%s\" in: %s", words, tsv_last_error());   \
  } while (0)

#define TEST(name) static void name(__attribute__((unused)) void **state)

#endif
