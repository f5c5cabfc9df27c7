# Compiler settings shared by every target of the project.

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# Compiling each folder as one file builds several times as fast.
if(NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()

if(APPLE OR ANEEXT_DOUBLE)
  set(ANEEXT_ENGINE ON)
  enable_language(OBJCXX)
endif()

foreach(language CXX OBJCXX)
  set(CMAKE_${language}_STANDARD 20)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()

find_package(Threads REQUIRED)

# In depend mode a miss costs no extra run of the preprocessor.
find_program(ANEEXT_CCACHE ccache)
if(ANEEXT_CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  foreach(language CXX OBJCXX)
    set(CMAKE_${language}_COMPILER_LAUNCHER
      env CCACHE_DEPEND=1 ${ANEEXT_CCACHE})
  endforeach()
endif()

set(ANEEXT_OBJC_FLAGS -fno-objc-arc)
if(APPLE)
  set(ANEEXT_OBJC_LIBRARIES objc "-framework Foundation" "-framework CoreFoundation")
elseif(ANEEXT_ENGINE)
  execute_process(COMMAND gcc -print-file-name=include
    OUTPUT_VARIABLE gcc_headers OUTPUT_STRIP_TRAILING_WHITESPACE)
  list(APPEND ANEEXT_OBJC_FLAGS -fobjc-runtime=gcc -fconstant-string-class=NSConstantString
    -fblocks -idirafter${gcc_headers})
  # BlocksRuntime must come first: GNUstep's own _Block_copy returns the stack block.
  set(ANEEXT_OBJC_LIBRARIES BlocksRuntime gnustep-base objc)
endif()

function(aneext_configure_target target)
  target_include_directories(${target} PRIVATE
    ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
  target_compile_options(${target} PRIVATE
    -Wall -Wextra -fno-math-errno
    $<$<BOOL:${ANEEXT_WERROR}>:-Werror>
    "$<$<COMPILE_LANGUAGE:OBJCXX>:${ANEEXT_OBJC_FLAGS}>")
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH folder)
    string(REPLACE "${PROJECT_SOURCE_DIR}/" "" folder "${folder}")
    # These builds are made once and whole, which is quicker with each layer as one file.
    if(CMAKE_BUILD_TYPE MATCHES "^(Kernels|Sanitize)$")
      string(REGEX REPLACE "^(src/[^/]+)/.*" "\\1" folder "${folder}")
    endif()
    string(MAKE_C_IDENTIFIER "in_${folder}" group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
endfunction()

# Collects the files under the project root that match the patterns.
function(aneext_sources variable)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()
