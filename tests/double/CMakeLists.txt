# The stand-in for Apple's framework. It is never installed.

aneext_sources(double_sources tests/double/*.cpp tests/double/*.mm)
if(double_sources)
  add_library(aneext_double MODULE ${double_sources})
  aneext_configure_target(aneext_double)
  target_link_libraries(aneext_double PRIVATE aneext)
endif()
