# Cross-builds for macOS with clang and lld, against the sysroot of scripts/macos/sysroot.py.

set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(CMAKE_OSX_SYSROOT "$ENV{ANEEXT_MACOS_SYSROOT}")
set(CMAKE_OSX_DEPLOYMENT_TARGET 15.0 CACHE STRING "")
foreach(language CXX OBJCXX)
  set(CMAKE_${language}_COMPILER /usr/bin/clang++-16)
  set(CMAKE_${language}_FLAGS_INIT
    "--target=arm64-apple-macos15 -stdlib++-isystem \"${CMAKE_OSX_SYSROOT}/usr/include/c++/v1\"")
endforeach()
set(CMAKE_INSTALL_NAME_TOOL /usr/bin/llvm-install-name-tool-16)
set(CMAKE_EXE_LINKER_FLAGS_INIT -fuse-ld=lld)
set(CMAKE_MODULE_LINKER_FLAGS_INIT -fuse-ld=lld)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
