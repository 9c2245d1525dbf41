/* Only integer arithmetic decides a result, so it rounds once and the caller's floating-point mode
 * has no say. Values are little-endian, as on every supported CPU. */
#include "core/scalar.h"

#include "core/error.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* If finite, magnitude * 2^exponent. */
typedef struct number {
  enum { FINITE, INFINITE, NOT_A_NUMBER } kind;
  bool negative;
  uint64_t magnitude;
  int exponent;
} number;

typedef struct float_format {
  int exponent_bits; /* 0: not a float */
  int fraction_bits;
  bool has_infinity; /* if not, only the code of all ones is NaN */
} float_format;

static const float_format formats[DTYPE_COUNT] = {
    [TSV_FLOAT16] = {5, 10, true},       [TSV_BFLOAT16] = {8, 7, true},
    [TSV_FLOAT32] = {8, 23, true},       [TSV_FLOAT64] = {11, 52, true},
    [TSV_FLOAT8_E4M3FN] = {4, 3, false}, [TSV_FLOAT8_E5M2] = {5, 2, true},
};

static uint64_t ones(int count) { return count >= 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1; }
static int bit_length(uint64_t nonzero) { return 64 - __builtin_clzll(nonzero); }
static int sign_position(float_format f) { return f.exponent_bits + f.fraction_bits; }

/* The exponent of a subnormal's last place. */
static int least_exponent(float_format f) {
  return 2 - (1 << (f.exponent_bits - 1)) - f.fraction_bits;
}

static uint64_t largest_finite_code(float_format f) {
  return f.has_infinity ? (ones(f.exponent_bits) << f.fraction_bits) - 1
                        : ones(sign_position(f)) - 1;
}

static number decode_float(uint64_t bits, float_format f) {
  const uint64_t code = bits & ones(sign_position(f));
  number value = {.negative = code != bits};
  if (code > largest_finite_code(f)) {
    value.kind = f.has_infinity && code == largest_finite_code(f) + 1 ? INFINITE : NOT_A_NUMBER;
    return value;
  }
  const int field = (int)(code >> f.fraction_bits);
  value.magnitude = (code & ones(f.fraction_bits)) | (uint64_t)(field != 0) << f.fraction_bits;
  value.exponent = least_exponent(f) + (field ? field - 1 : 0);
  return value;
}

static number decode(const void *bytes, tsv_dtype dtype) {
  const size_t width = tsv_dtype_size(dtype);
  uint64_t bits = 0;
  memcpy(&bits, bytes, width);
  if (formats[dtype].exponent_bits) return decode_float(bits, formats[dtype]);
  if (dtype == TSV_BOOL) return (number){.magnitude = bits != 0};
  const int bit_count = (int)width * 8;
  const bool negative = is_one_of(dtype, SIGNED_TYPES) && bits > ones(bit_count - 1);
  return (number){.negative = negative, .magnitude = negative ? -bits & ones(bit_count) : bits};
}

static uint64_t shift_right_to_nearest_even(uint64_t magnitude, int places) {
  if (places > 64) return 0;
  const uint64_t kept = places == 64 ? 0 : magnitude >> places;
  const uint64_t dropped = magnitude & ones(places);
  const uint64_t half = UINT64_C(1) << (places - 1);
  return kept + (dropped > half || (dropped == half && (kept & 1)));
}

static bool encode_float(number value, float_format f, uint64_t *bits) {
  const uint64_t largest = largest_finite_code(f);
  uint64_t code = 0;
  if (value.kind == NOT_A_NUMBER) {
    code = (largest + 1) | UINT64_C(1) << (f.fraction_bits - 1);
  } else if (value.kind == INFINITE) {
    if (!f.has_infinity) return false;
    code = largest + 1;
  } else if (value.magnitude) {
    int last_place = value.exponent + bit_length(value.magnitude) - 1 - f.fraction_bits;
    if (last_place < least_exponent(f)) last_place = least_exponent(f);
    const int places = last_place - value.exponent;
    const uint64_t significand = places > 0 ? shift_right_to_nearest_even(value.magnitude, places)
                                            : value.magnitude << -places;
    /* The leading one, and any carry out of the rounding, add to the exponent field. */
    code = ((uint64_t)(last_place - least_exponent(f)) << f.fraction_bits) + significand;
    if (code > largest) return false;
  }
  *bits = code | (uint64_t)value.negative << sign_position(f);
  return true;
}

static uint64_t largest_magnitude(tsv_dtype dtype, bool negative) {
  const int bit_count = dtype == TSV_BOOL ? 1 : (int)tsv_dtype_size(dtype) * 8;
  if (is_one_of(dtype, SIGNED_TYPES)) return ones(bit_count - 1) + negative;
  return negative ? 0 : ones(bit_count);
}

static bool encode_integer(number value, tsv_dtype dtype, uint64_t *bits) {
  if (value.kind != FINITE) return false;
  uint64_t magnitude = value.magnitude;
  if (magnitude) {
    const bool has_fraction = __builtin_ctzll(magnitude) + value.exponent < 0;
    if (has_fraction || bit_length(magnitude) + value.exponent > 64) return false;
    magnitude = value.exponent < 0 ? magnitude >> -value.exponent : magnitude << value.exponent;
  }
  *bits = value.negative ? -magnitude : magnitude;
  return magnitude <= largest_magnitude(dtype, value.negative);
}

typedef struct number_text {
  char text[32];
} number_text;

static number_text describe(number value) {
  number_text result;
  const char *sign = value.negative ? "-" : "";
  if (value.kind != FINITE)
    snprintf(result.text, sizeof result.text, "%s%s", sign, value.kind == INFINITE ? "inf" : "nan");
  else if (value.exponent == 0)
    snprintf(result.text, sizeof result.text, "%s%" PRIu64, sign, value.magnitude);
  else
    snprintf(result.text, sizeof result.text, "%s%.17g", sign,
             ldexp((double)value.magnitude, value.exponent));
  return result;
}

static tsv_status refuse(const char *operation, const char *name, number value, tsv_dtype to) {
  const float_format f = formats[to];
  if (!f.exponent_bits)
    return TSV_FAIL(operation, TSV_ERROR_OVERFLOW,
                    "%s is %s, but %s holds only the integers from %s%" PRIu64 " to %" PRIu64, name,
                    describe(value).text, tsv_dtype_name(to),
                    is_one_of(to, SIGNED_TYPES) ? "-" : "", largest_magnitude(to, true),
                    largest_magnitude(to, false));
  number limit = decode_float(largest_finite_code(f), f);
  limit.negative = value.negative;
  const char *infinity = !f.has_infinity ? "" : value.negative ? "-inf or " : "inf or ";
  return TSV_FAIL(operation, TSV_ERROR_OVERFLOW, "%s is %s, which %s cannot hold; use %s%s", name,
                  describe(value).text, tsv_dtype_name(to), infinity, describe(limit).text);
}

static tsv_status store(const char *operation, const char *name, number value, tsv_dtype to,
                        unsigned char *bytes) {
  uint64_t bits = 0;
  const bool fits = formats[to].exponent_bits ? encode_float(value, formats[to], &bits)
                                              : encode_integer(value, to, &bits);
  if (!fits) return refuse(operation, name, value, to);
  memcpy(bytes, &bits, tsv_dtype_size(to));
  return TSV_OK;
}

tsv_status tsv_convert_scalar(const char *operation, const char *name, const void *value,
                              tsv_dtype from, tsv_dtype to, scalar *result) {
  *result = (scalar){0};
  if (from == to) {
    memcpy(result->bytes, value, (size_t)width_of(to));
    return TSV_OK;
  }
  if (is_one_of(from, COMPLEX_TYPES)) {
    const number imaginary =
        decode((const char *)value + tsv_dtype_size(from) / 2, part_type(from));
    if (is_one_of(to, COMPLEX_TYPES))
      TSV_TRY(
          store(operation, name, imaginary, part_type(to), result->bytes + tsv_dtype_size(to) / 2));
    else if (imaginary.kind != FINITE || imaginary.magnitude)
      return TSV_FAIL(operation, TSV_ERROR_OVERFLOW,
                      "%s has the imaginary part %s, which %s cannot hold", name,
                      describe(imaginary).text, tsv_dtype_name(to));
  }
  return store(operation, name, decode(value, part_type(from)), part_type(to), result->bytes);
}
