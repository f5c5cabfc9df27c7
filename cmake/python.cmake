# The Python module, aneext._core.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

aneext_sources(bindings src/bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${bindings})
aneext_configure_target(_core)
target_compile_options(_core PRIVATE $<$<CONFIG:Release>:-Os>)
target_link_libraries(_core PRIVATE aneext)
if(APPLE AND CMAKE_CROSSCOMPILING)
  # The suffix would otherwise be that of the Python that runs the build.
  set_target_properties(_core PROPERTIES
    SUFFIX .cpython-${Python_VERSION_MAJOR}${Python_VERSION_MINOR}-darwin.so)
endif()
install(TARGETS _core LIBRARY DESTINATION .)
