#pragma once

#include "backends/backend.hpp"

namespace aneext::runtime {

/// How far an fp32 mask's passage through an fp16 port moves the weights of a softmax along its
/// last axis: the mean over the rows of the largest change, from 0 to 1. Only a row that is low
/// throughout counts, so an ordinary mask gives 0 at the cost of a read or two for each row.
float mask_rounding(const backends::View& mask);

/// For a mask whose rows are cut or turned on the way, so that any low element may count: the mean
/// over all elements of the rounding of the low ones, each taken as 1 at most.
float cut_mask_rounding(const backends::View& mask);

}  // namespace aneext::runtime
