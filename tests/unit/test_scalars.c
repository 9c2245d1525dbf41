/* Scalars convert exactly, round once, or are refused. */
#include "support.h"

#include <fenv.h>
#include <float.h>
#include <math.h>

static tsv_status convert(const void *value, tsv_dtype from, void *result, tsv_dtype to) {
  const DLTensor scalar = tsv_scalar(value, from), out = tsv_host_tensor(result, to, 0, NULL);
  return tsv_fill(NULL, &out, &scalar);
}

static uint64_t stored_bits(double value, tsv_dtype to) {
  uint64_t bits = 0;
  assert_ok(convert(&value, TSV_FLOAT64, &bits, to));
  return bits;
}

static double value_of(uint64_t bits, tsv_dtype from) {
  double value = 0;
  assert_ok(convert(&bits, from, &value, TSV_FLOAT64));
  return value;
}

TEST(every_narrow_float_rounds_to_nearest_even) {
  const struct {
    tsv_dtype dtype;
    uint64_t largest_code, sign;
    double least, largest;
  } formats[] = {{TSV_FLOAT16, 0x7bff, 0x8000, 0x1p-24, 65504},
                 {TSV_BFLOAT16, 0x7f7f, 0x8000, 0x1p-133, 0x1.fep127},
                 {TSV_FLOAT8_E4M3FN, 0x7e, 0x80, 0x1p-9, 448},
                 {TSV_FLOAT8_E5M2, 0x7b, 0x80, 0x1p-16, 57344}};
  for (size_t k = 0; k < COUNT(formats); k++) {
    const tsv_dtype dtype = formats[k].dtype;
    assert_true(value_of(1, dtype) == formats[k].least);
    assert_true(value_of(formats[k].largest_code, dtype) == formats[k].largest);
    assert_true(isnan(value_of(stored_bits(NAN, dtype), dtype)));
    for (uint64_t code = 0; code < formats[k].largest_code; code++) {
      const double low = value_of(code, dtype), middle = (low + value_of(code + 1, dtype)) / 2;
      assert_int_equal(stored_bits(-low, dtype), code | formats[k].sign);
      assert_int_equal(stored_bits(nextafter(middle, 0), dtype), code);
      assert_int_equal(stored_bits(middle, dtype), code + code % 2);
      assert_int_equal(stored_bits(nextafter(middle, INFINITY), dtype), code + 1);
    }
  }
}

TEST(wide_conversions_match_the_compiler) {
  uint64_t bits = 1;
  for (int trial = 0; trial < 100000; trial++) {
    bits = bits * 6364136223846793005u + 1442695040888963407u;
    const int64_t integer = (int64_t)bits >> trial % 64;
    const double real = ldexp((double)integer, trial % 280 - 220);
    float narrow;
    double wide;
    assert_ok(convert(&integer, TSV_INT64, &narrow, TSV_FLOAT32));
    assert_true(narrow == (float)integer);
    assert_ok(convert(&bits, TSV_UINT64, &wide, TSV_FLOAT64));
    assert_true(wide == (double)bits);
    assert_ok(convert(&real, TSV_FLOAT64, &narrow, TSV_FLOAT32));
    assert_true(narrow == (float)real);
  }
}

TEST(the_rounding_mode_has_no_say) {
  fesetround(FE_TOWARDZERO);
  const uint64_t bits = stored_bits(0.1, TSV_FLOAT32);
  fesetround(FE_TONEAREST);
  assert_int_equal(bits, 0x3dcccccd);
}

TEST(integers_stay_exact) {
  int64_t result;
  assert_ok(convert(&(uint64_t){INT64_MAX}, TSV_UINT64, &result, TSV_INT64));
  assert_true(result == INT64_MAX);
  assert_true(stored_bits(-0x1p63, TSV_INT64) == UINT64_C(1) << 63);
  assert_int_equal(stored_bits(-128, TSV_INT8), 0x80);
  assert_int_equal(stored_bits(-0.0, TSV_UINT8), 0);
  assert_int_equal(stored_bits(1, TSV_BOOL), 1);
}

TEST(complex_numbers_convert_by_parts) {
  float parts[2];
  assert_ok(convert((double[]){1.5, -2}, TSV_COMPLEX128, parts, TSV_COMPLEX64));
  assert_true(parts[0] == 1.5f && parts[1] == -2);
  assert_ok(convert(&(int8_t){-3}, TSV_INT8, parts, TSV_COMPLEX64));
  assert_true(parts[0] == -3 && parts[1] == 0);
  assert_ok(convert((double[]){4, 0}, TSV_COMPLEX128, parts, TSV_FLOAT32));
  assert_true(parts[0] == 4);
  assert_refused(convert((double[]){4, 1}, TSV_COMPLEX128, parts, TSV_FLOAT32), TSV_ERROR_OVERFLOW,
                 "imaginary part 1");
}

TEST(what_a_type_cannot_hold_is_refused) {
  const struct {
    double value;
    tsv_dtype dtype;
    const char *words;
  } cases[] = {
      {-1e9, TSV_FLOAT16, "-inf or -65504"},
      {65520, TSV_FLOAT16, "inf or 65504"},
      {INFINITY, TSV_FLOAT8_E4M3FN, "use 448"},
      {465, TSV_FLOAT8_E4M3FN, "use 448"},
      {DBL_MAX, TSV_FLOAT32, "float32 cannot"},
      {NAN, TSV_INT32, "nan"},
      {0.5, TSV_INT32, "0.5"},
      {DBL_TRUE_MIN, TSV_INT64, "integers"},
      {128, TSV_INT8, "from -128 to 127"},
      {-1, TSV_UINT64, "from 0 to"},
      {0x1p63, TSV_INT64, "int64"},
      {0x1p64, TSV_UINT64, "uint64"},
      {2, TSV_BOOL, "from 0 to 1"},
  };
  for (size_t k = 0; k < COUNT(cases); k++) {
    uint64_t untouched = 99;
    assert_refused(convert(&cases[k].value, TSV_FLOAT64, &untouched, cases[k].dtype),
                   TSV_ERROR_OVERFLOW, cases[k].words);
    assert_int_equal(untouched, 99);
  }
  assert_int_equal(stored_bits(-INFINITY, TSV_FLOAT16), 0xfc00);
  assert_int_equal(stored_bits(65519, TSV_FLOAT16), 0x7bff);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_narrow_float_rounds_to_nearest_even),
      cmocka_unit_test(wide_conversions_match_the_compiler),
      cmocka_unit_test(the_rounding_mode_has_no_say),
      cmocka_unit_test(integers_stay_exact),
      cmocka_unit_test(complex_numbers_convert_by_parts),
      cmocka_unit_test(what_a_type_cannot_hold_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
