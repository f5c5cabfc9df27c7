#pragma once

#include "core/mapped_file.hpp"
#include "mil/ir.hpp"

namespace aneext::mil {

/// The mapped files that hold constants, of any block inside too. Whatever reads the constants'
/// data, and keeps or gives out the result, does so inside `MappedFiles::read`.
MappedFiles files_of(const Block& block);
MappedFiles files_of(const Function& function);

}  // namespace aneext::mil
