# Each file is one libFuzzer target. scripts/fuzz builds and runs them.

aneext_sources(targets tests/fuzz/*.cpp)
foreach(source ${targets})
  cmake_path(GET source STEM name)
  add_executable(fuzz_${name} ${source})
  aneext_configure_target(fuzz_${name})
  target_link_libraries(fuzz_${name} PRIVATE aneext -fsanitize=fuzzer)
endforeach()
target_link_options(fuzz_run PRIVATE LINKER:--wrap=mmap)
