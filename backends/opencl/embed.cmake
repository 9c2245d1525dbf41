# Writes each of PROGRAMS, with the files that it includes, as a string in the C file OUTPUT.
# copy/tiles becomes tiles_source.
cmake_minimum_required(VERSION 3.24)

# Include guards stay in the text, so a file that is reached twice still counts once.
function(expand path result)
  file(READ ${CMAKE_CURRENT_LIST_DIR}/${path} text)
  while(text MATCHES "#include \"([^\"]+)\"")
    set(directive "${CMAKE_MATCH_0}")
    expand(${CMAKE_MATCH_1} included)
    string(REPLACE "${directive}" "${included}" text "${text}")
  endwhile()
  set(${result} "${text}" PARENT_SCOPE)
endfunction()

set(code "")
foreach(program ${PROGRAMS})
  expand(${program}.cl text)
  string(HEX "${text}" digits)
  string(REGEX REPLACE ".." "0x\\0," bytes "${digits}")
  cmake_path(GET program FILENAME name)
  string(APPEND code "const char ${name}_source[] = {${bytes}0};\n")
endforeach()
file(WRITE ${OUTPUT} "${code}")
