#pragma once

#include <cstddef>
#include <memory>

namespace aneext::backends::cpu {

/// Zeroed memory for packed weights, aligned to 64 bytes. Weights that are packed one after another
/// lie one after another, on huge pages where the system has them. Throws `std::bad_alloc`.
std::shared_ptr<std::byte> allocate_weights(std::size_t bytes);

}  // namespace aneext::backends::cpu
