#include <pybind11/pybind11.h>

PYBIND11_MODULE(_core, module) { module.doc() = "The native core of aneext. Private."; }
