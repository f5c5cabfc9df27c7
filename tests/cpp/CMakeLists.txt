include(${PROJECT_SOURCE_DIR}/cmake/doctest.cmake)

add_library(aneext_test_main OBJECT main.cpp)
target_include_directories(aneext_test_main SYSTEM PUBLIC ${DOCTEST_INCLUDE})
target_compile_options(aneext_test_main PUBLIC -O0)

# Under an emulator only the kernels are tested, and those need little else of the library.
if(CMAKE_CROSSCOMPILING_EMULATOR)
  aneext_sources(needed tests/cpp/kernels/*.cpp src/core/*.cpp src/backends/cpu/isa.cpp
    src/backends/cpu/blas.cpp
    src/backends/cpu/thread_pool.cpp src/backends/cpu/weights/packing.cpp
    src/backends/cpu/weights/weight_memory.cpp)
  add_executable(test_kernels ${needed})
  aneext_configure_target(test_kernels)
  target_link_libraries(test_kernels PRIVATE
    aneext_test_main aneext_portable aneext_neon aneext_dotprod Threads::Threads)
  add_test(NAME kernels COMMAND test_kernels)
  return()
endif()

# Each folder is one test program.
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(suite ${entries})
  if(IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${suite})
    aneext_sources(suite_sources tests/cpp/${suite}/*.cpp)
    add_executable(test_${suite} ${suite_sources})
    aneext_configure_target(test_${suite})
    target_link_libraries(test_${suite} PRIVATE aneext_test_main aneext)
    add_test(NAME ${suite} COMMAND test_${suite})
  endif()
endforeach()

# The manual's C++ examples, joined, are one more. It is built as a user's program would be.
set(page ${PROJECT_SOURCE_DIR}/docs/cpp.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} text)
string(REGEX REPLACE "```cpp\n([^`]*)```" "#endif\n\\1#if 0" text "${text}")
file(CONFIGURE OUTPUT manual.cpp CONTENT "#if 0\n@text@#endif\n" @ONLY)
add_executable(test_manual ${CMAKE_CURRENT_BINARY_DIR}/manual.cpp)
target_compile_options(test_manual PRIVATE -O0 -w)
target_link_libraries(test_manual PRIVATE aneext::aneext)
add_test(NAME manual COMMAND test_manual)
set_tests_properties(manual PROPERTIES PASS_REGULAR_EXPRESSION "^0 2\ndone\n$"
  ENVIRONMENT ANEEXT_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache)
