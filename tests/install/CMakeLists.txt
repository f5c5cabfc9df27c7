# A user's project, which scripts/test-install builds outside the checkout.

cmake_minimum_required(VERSION 3.24)
project(embed LANGUAGES CXX)

if(ANEEXT_SOURCE)
  add_subdirectory(${ANEEXT_SOURCE} aneext)
else()
  find_package(aneext 0.1 REQUIRED)
endif()

add_executable(embed embed.cpp)
target_link_libraries(embed PRIVATE aneext::aneext)

# The example of an earlier commit's manual.
add_executable(released ${RELEASED_EXAMPLE})
target_link_libraries(released PRIVATE aneext::aneext)
