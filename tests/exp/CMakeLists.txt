# tensieve-exp-ISA takes about a minute, so it is built only by name and ctest does not run it.
foreach(isa portable avx2 avx512 neon)
  set(kernels tensieve_cpu_${isa})
  if(TARGET ${kernels})
    add_executable(tensieve-exp-${isa} EXCLUDE_FROM_ALL exp.c)
    foreach(property COMPILE_DEFINITIONS COMPILE_OPTIONS INCLUDE_DIRECTORIES)
      set_property(TARGET tensieve-exp-${isa}
                   PROPERTY ${property} $<TARGET_PROPERTY:${kernels},${property}>)
    endforeach()
    target_link_libraries(tensieve-exp-${isa} PRIVATE tensieve_headers m)
  endif()
endforeach()
