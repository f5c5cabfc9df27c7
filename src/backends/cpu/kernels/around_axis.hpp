#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/shape.hpp"

namespace aneext::backends::cpu {

/// A dense tensor seen as `[outer, size, inner]` around one of its axes.
struct AroundAxis {
  AroundAxis(Dims shape, std::size_t axis)
      : outer(element_count(shape.first(axis))),
        size(shape[axis]),
        inner(element_count(shape.subspan(axis + 1))) {}

  std::int64_t outer;
  std::int64_t size;
  std::int64_t inner;
};

/// How many items of `elements` each are worth handing to another thread.
inline std::int64_t grain_for(std::int64_t elements) {
  return 16384 / std::max<std::int64_t>(elements, 1) + 1;
}

}  // namespace aneext::backends::cpu
