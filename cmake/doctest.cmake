# Sets DOCTEST_INCLUDE to the folder of doctest.h: the system's, or else a download, as on a Mac.

find_path(DOCTEST_INCLUDE doctest.h PATH_SUFFIXES doctest NO_CMAKE_FIND_ROOT_PATH)
if(NOT DOCTEST_INCLUDE)
  set(DOCTEST_INCLUDE ${PROJECT_BINARY_DIR}/doctest)
  set(header ${DOCTEST_INCLUDE}/doctest.h)
  set(expected 94029a7d32da24a56249658147dbd2b33ff0b9ed665295cbbaf19aafff5b0ced)
  set(url https://raw.githubusercontent.com/doctest/doctest/v2.4.12/doctest/doctest.h)
  if(NOT EXISTS ${header})
    # Under another name, so that a failed download is never taken for the header.
    file(DOWNLOAD ${url} ${header}.part STATUS status TLS_VERIFY ON INACTIVITY_TIMEOUT 60)
    list(POP_FRONT status code reason)
    if(code EQUAL 0)
      file(SHA256 ${header}.part found)
      set(reason "its checksum is wrong")
    endif()
    if(NOT found STREQUAL expected)
      message(FATAL_ERROR "The C++ tests need doctest, and ${url} is of no use: ${reason}. "
        "Install it with `brew install doctest` or `sudo apt-get install doctest-dev`.")
    endif()
    file(RENAME ${header}.part ${header})
  endif()
endif()
