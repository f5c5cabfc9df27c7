# Compiler settings shared by every target of the project.

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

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
endfunction()

# Collects the files under the project root that match the patterns.
function(aneext_sources variable)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${files} PARENT_SCOPE)
endfunction()
