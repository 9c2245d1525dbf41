# The library builds with any dlpack.h from 0.6 on, such as the system's. The Python extension needs
# 1.3, which some Python packages ship.
set(TENSIEVE_DLPACK_HEADER "" CACHE FILEPATH "The dlpack.h to build with, in place of one that is found")

# Sets `result` to each of the folders named, under each entry of Python's path.
function(folders_in_python_packages result)
  set(folders "")
  if(Python_EXECUTABLE)
    execute_process(
      COMMAND ${Python_EXECUTABLE} -c "import sys; print(*sys.path, sep=';', end='')"
      OUTPUT_VARIABLE python_path)
    foreach(folder ${ARGN})
      list(TRANSFORM python_path APPEND /${folder} OUTPUT_VARIABLE candidates)
      list(APPEND folders ${candidates})
    endforeach()
  endif()
  set(${result} ${folders} PARENT_SCOPE)
endfunction()

# Copies dlpack.h into include_dir/dlpack, so that no neighbour of it gets on the include path.
# Python's copies are tried before the system's if `order` is HINTS, and after them if it is PATHS.
function(stage_dlpack include_dir order)
  if(TENSIEVE_DLPACK_HEADER)
    set(header ${TENSIEVE_DLPACK_HEADER})
  else()
    folders_in_python_packages(folders tvm_ffi/include/dlpack torch/include/ATen)
    find_file(header dlpack.h ${order} ${folders} PATH_SUFFIXES dlpack NO_CACHE)
  endif()
  if(NOT EXISTS "${header}")
    message(FATAL_ERROR "dlpack.h was not found. Install libdlpack-dev, or name a copy with "
                        "-DTENSIEVE_DLPACK_HEADER=/path/to/dlpack.h.")
  endif()
  configure_file(${header} ${include_dir}/dlpack/dlpack.h COPYONLY)
endfunction()
