find_path(DOCTEST_INCLUDE doctest.h PATH_SUFFIXES doctest REQUIRED NO_CMAKE_FIND_ROOT_PATH)

add_library(aneext_test_main OBJECT main.cpp)
target_include_directories(aneext_test_main SYSTEM PUBLIC ${DOCTEST_INCLUDE})
target_compile_options(aneext_test_main PUBLIC -O0)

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
