#pragma once

#include <memory>

#include "runtime/variant.hpp"

namespace aneext::runtime {

/// A user's request. Throws `InputError` for options that do not fit the program.
std::shared_ptr<RequestState> build_request(const std::shared_ptr<Variant>& variant,
                                            const RequestOptions& options);

/// A request for the variant's pool. Arrays are converted as they enter and leave it, so an fp32
/// port of the engine is just the fp16 surface.
std::shared_ptr<RequestState> build_pooled_request(const Variant& variant);

}  // namespace aneext::runtime
