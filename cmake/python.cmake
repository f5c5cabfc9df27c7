# The Python module, aneext._core.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

aneext_sources(bindings src/bindings/*.cpp)
pybind11_add_module(_core NO_EXTRAS ${bindings})
aneext_configure_target(_core)
target_compile_options(_core PRIVATE $<$<CONFIG:Release>:-Os>)
target_link_libraries(_core PRIVATE aneext)
install(TARGETS _core LIBRARY DESTINATION aneext COMPONENT python)
