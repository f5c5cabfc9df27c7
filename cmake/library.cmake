# The C++ library, aneext::aneext.

aneext_sources(front_end src/compiler/*.cpp src/backends/ane/*.cpp)
list(FILTER front_end EXCLUDE REGEX "/src/backends/ane/driver/")
aneext_sources(sources src/core/*.cpp src/mil/*.cpp src/transforms/*.cpp src/backends/*.cpp src/runtime/*.cpp)
list(FILTER sources EXCLUDE REGEX "/src/backends/(ane|cpu/microkernels)/")

# Without an engine, one file stands in for the whole driver and says why.
aneext_sources(engine src/backends/ane/driver/*.cpp src/backends/ane/driver/*.mm)
if(ANEEXT_ENGINE)
  list(FILTER engine EXCLUDE REGEX "/absent\\.cpp$")
else()
  list(FILTER engine INCLUDE REGEX "/absent\\.cpp$")
endif()

add_library(aneext STATIC ${sources} ${engine})
add_library(aneext::aneext ALIAS aneext)
aneext_configure_target(aneext)
target_compile_features(aneext PUBLIC cxx_std_20)
target_include_directories(aneext INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_options(aneext PRIVATE "$<$<CONFIG:Release>:-O2;-ftree-vectorize>")
target_link_libraries(aneext PUBLIC Threads::Threads ${CMAKE_DL_LIBS} ${ANEEXT_OBJC_LIBRARIES})

# Code that only compiles for the engine is built for size, which also builds faster. The IR and
# its transforms are not: on the CPU they run at each call with new shapes.
add_library(aneext_front_end OBJECT ${front_end})
aneext_configure_target(aneext_front_end)
target_compile_options(aneext_front_end PRIVATE $<$<CONFIG:Release>:-Os>)
target_sources(aneext PRIVATE $<TARGET_OBJECTS:aneext_front_end>)

foreach(target aneext aneext_front_end)
  target_compile_definitions(${target} PRIVATE
    ANEEXT_VERSION="${PROJECT_VERSION}" $<$<BOOL:${ANEEXT_DOUBLE}>:ANEEXT_DOUBLE>)
endforeach()

# The vector kernels are built once per instruction set, each in the namespace ANEEXT_ISA.
# The build type Kernels optimises nothing else, so that their tests build sooner.
aneext_sources(kernels src/backends/cpu/microkernels/*.cpp)
aneext_sources(integer_kernels
  src/backends/cpu/microkernels/gemm_integer.cpp src/backends/cpu/microkernels/math.cpp)
function(aneext_add_kernels isa base sources)
  string(TOUPPER ${base} upper)
  add_library(aneext_${isa} OBJECT ${sources})
  aneext_configure_target(aneext_${isa})
  target_compile_definitions(aneext_${isa} PRIVATE ANEEXT_ISA=${isa} ANEEXT_ISA_${upper})
  target_compile_options(aneext_${isa} PRIVATE ${ARGN} $<$<CONFIG:Kernels>:-O3>)
  target_sources(aneext PRIVATE $<TARGET_OBJECTS:aneext_${isa}>)
endfunction()

aneext_add_kernels(portable portable "${kernels}")
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  aneext_add_kernels(avx2 avx2 "${kernels}" ${avx2})
  aneext_add_kernels(avx_vnni avx2 "${integer_kernels}" ${avx2} -mavxvnni
    -DANEEXT_VNNI=_mm256_dpbusd_avx_epi32)
  aneext_add_kernels(avx512_vnni avx2 "${integer_kernels}" ${avx2} -mavx512vl -mavx512vnni
    -mprefer-vector-width=256 -DANEEXT_VNNI=_mm256_dpbusd_epi32)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  aneext_add_kernels(neon neon "${kernels}")
  if(NOT APPLE)
    aneext_add_kernels(dotprod neon "${integer_kernels}" -march=armv8.2-a+dotprod)
  endif()
endif()
