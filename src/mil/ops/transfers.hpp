#pragma once

#include "mil/range.hpp"

// The range transfers that the rows of the op table name.
namespace aneext::mil::ops::range {

/// Only the result's type bounds it.
Range of_type(const Op& op, const RangeOf& of);

// Each element is one of the data's, or else what the name says.
Range of_data(const Op& op, const RangeOf& of);
Range of_data_or_zero(const Op& op, const RangeOf& of);
Range of_pad(const Op& op, const RangeOf& of);
Range of_one_hot(const Op& op, const RangeOf& of);
Range of_extreme(const Op& op, const RangeOf& of);
Range of_cast(const Op& op, const RangeOf& of);

/// A position along an axis of `x`.
Range of_position(const Op& op, const RangeOf& of);

Range of_add(const Op& op, const RangeOf& of);
Range of_sub(const Op& op, const RangeOf& of);
Range of_mul(const Op& op, const RangeOf& of);
Range of_div(const Op& op, const RangeOf& of);
Range of_maximum(const Op& op, const RangeOf& of);
Range of_minimum(const Op& op, const RangeOf& of);
Range of_clip(const Op& op, const RangeOf& of);
Range of_abs(const Op& op, const RangeOf& of);
Range of_square(const Op& op, const RangeOf& of);
Range of_rounding(const Op& op, const RangeOf& of);
Range of_dequantize(const Op& op, const RangeOf& of);

Range of_relu(const Op& op, const RangeOf& of);
Range of_relu6(const Op& op, const RangeOf& of);
Range of_leaky_relu(const Op& op, const RangeOf& of);
/// `x` times a gate between 0 and 1 that closes as `x` falls.
Range of_gated(const Op& op, const RangeOf& of);
Range of_softplus(const Op& op, const RangeOf& of);
Range of_exp(const Op& op, const RangeOf& of);
Range of_log(const Op& op, const RangeOf& of);
Range of_sqrt(const Op& op, const RangeOf& of);
Range of_rsqrt(const Op& op, const RangeOf& of);
Range of_inverse(const Op& op, const RangeOf& of);
Range within_one(const Op& op, const RangeOf& of);
Range zero_to_one(const Op& op, const RangeOf& of);

Range of_sum(const Op& op, const RangeOf& of);
/// A weighted mean of `x`, and perhaps of zeros.
Range of_mean(const Op& op, const RangeOf& of);
Range of_product(const Op& op, const RangeOf& of);
Range of_softmax(const Op& op, const RangeOf& of);
Range of_log_softmax(const Op& op, const RangeOf& of);
Range of_attention(const Op& op, const RangeOf& of);
Range of_rotation(const Op& op, const RangeOf& of);
/// Values of mean square 1 at most, times `gamma`, plus `beta`.
Range of_norm(const Op& op, const RangeOf& of);

}  // namespace aneext::mil::ops::range
