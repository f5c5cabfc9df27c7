#pragma once

#include <memory>

#include "runtime/specialized_program.hpp"

namespace aneext::runtime {

/// A user's request. Throws `InputError` for options that do not fit the program.
std::shared_ptr<RequestState> build_request(const std::shared_ptr<SpecializedProgram>& specialized,
                                            const RequestOptions& options);

/// A request for the pool. Arrays are converted as they enter and leave it, so without a
/// guard an fp32 port of the engine is just the fp16 surface.
std::shared_ptr<RequestState> build_pooled_request(const SpecializedProgram& specialized);

}  // namespace aneext::runtime
