# The families are compiled once for each instruction set; backend.c picks one at run time.
file(GLOB_RECURSE kernel_sources CONFIGURE_DEPENDS copy/*.c mask/*.c index/*.c reduce/*.c
     softmax/*.c)
file(GLOB shared_sources CONFIGURE_DEPENDS common/*.c vec/*.c)

# A call must fit a small stack, of which the operation above a kernel takes up to 16 KiB. Larger
# buffers belong in common/workspace.h.
if(NOT TENSIEVE_INSTRUMENT)
  file(GLOB_RECURSE frame_limited_sources copy/*.c mask/*.c index/*.c reduce/*.c)
  set_source_files_properties(${frame_limited_sources} PROPERTIES
                              COMPILE_OPTIONS $<$<CONFIG:Release>:-Wframe-larger-than=20480>)
endif()

function(add_cpu_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE _GNU_SOURCE)
  target_compile_options(${name} PRIVATE -fno-math-errno ${TENSIEVE_LIBRARY_OPTIONS})
  target_link_libraries(${name} PRIVATE tensieve_headers)
endfunction()

add_cpu_objects(tensieve_cpu backend.c ${shared_sources})
set(objects $<TARGET_OBJECTS:tensieve_cpu>)

function(add_isa isa)
  if(NOT isa IN_LIST TENSIEVE_CPU_PATHS)
    return()
  endif()
  add_cpu_objects(tensieve_cpu_${isa} kernels.c ${kernel_sources})
  string(TOUPPER ${isa} upper)
  target_compile_definitions(tensieve_cpu_${isa} PRIVATE TSV_ISA=${isa} TSV_ISA_${upper})
  target_compile_options(tensieve_cpu_${isa} PRIVATE ${ARGN})
  target_compile_definitions(tensieve_cpu PRIVATE TSV_HAS_${upper})
  set(objects ${objects} $<TARGET_OBJECTS:tensieve_cpu_${isa}> PARENT_SCOPE)

  # Tools that read compile_commands.json get the kernels once, and each set's own headers.
  if(NOT ${isa} STREQUAL portable)
    set_target_properties(tensieve_cpu_${isa} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
  endif()
  add_cpu_objects(tensieve_vec_${isa} EXCLUDE_FROM_ALL vector_headers.c)
  target_compile_definitions(tensieve_vec_${isa} PRIVATE TSV_ISA=${isa} TSV_ISA_${upper})
  target_compile_options(tensieve_vec_${isa} PRIVATE ${ARGN})
endfunction()

add_isa(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  # Vectors that the compiler makes of neighbouring fields stall on the stores that set them.
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2 -mpopcnt -fno-tree-slp-vectorize)
  add_isa(avx2 ${avx2_flags})
  add_isa(avx512 ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_isa(neon)
endif()

set(TENSIEVE_CPU_OBJECTS ${objects} PARENT_SCOPE)
