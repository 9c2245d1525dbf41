# Finds dlpack.h and stages it alone, so that no neighbour of it gets on the include path.

set(hints "")
if(TENSIEVE_PYTHON OR Python_EXECUTABLE)
  # The extension needs DLPack 1.3, which these Python packages ship.
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
    OUTPUT_VARIABLE python_path)
  foreach(package_dir tvm_ffi/include/dlpack torch/include/ATen)
    list(TRANSFORM python_path APPEND /${package_dir} OUTPUT_VARIABLE candidates)
    list(APPEND hints ${candidates})
  endforeach()
endif()

find_file(TENSIEVE_DLPACK_HEADER dlpack.h HINTS ${hints} PATH_SUFFIXES dlpack
          DOC "The dlpack.h to build with")
if(NOT EXISTS "${TENSIEVE_DLPACK_HEADER}")
  message(FATAL_ERROR "dlpack.h was not found. Install libdlpack-dev, or name a copy with "
                      "-DTENSIEVE_DLPACK_HEADER=/path/to/dlpack.h.")
endif()

set(TENSIEVE_DLPACK_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
configure_file(${TENSIEVE_DLPACK_HEADER} ${TENSIEVE_DLPACK_INCLUDE_DIR}/dlpack/dlpack.h COPYONLY)
