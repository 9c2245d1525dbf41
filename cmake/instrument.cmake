# Builds for the sanitizers and for coverage; the Makefile has a target for each.
set(TENSIEVE_INSTRUMENT "" CACHE STRING "For testing: address (with UBSan), thread or coverage")
if(NOT TENSIEVE_INSTRUMENT)
  return()
endif()

if(TENSIEVE_INSTRUMENT STREQUAL address)
  set(flags -fsanitize=address,undefined -fno-sanitize-recover=all)
  # What guides libFuzzer, in the library alone. Tracing comparisons would slow the kernels down.
  set(TENSIEVE_LIBRARY_OPTIONS -fsanitize=fuzzer-no-link -fno-sanitize-coverage=trace-cmp)
elseif(TENSIEVE_INSTRUMENT STREQUAL thread)
  set(flags -fsanitize=thread)
elseif(TENSIEVE_INSTRUMENT STREQUAL coverage)
  set(TENSIEVE_LIBRARY_OPTIONS --coverage -Og)
  add_link_options(--coverage)
else()
  message(FATAL_ERROR "TENSIEVE_INSTRUMENT must be address, thread or coverage.")
endif()

set(CMAKE_C_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer")
add_compile_definitions(TSV_INSTRUMENTED)
add_compile_options(${flags})
add_link_options(${flags})
