#include "runtime/buckets.hpp"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <set>
#include <utility>

#include "core/shape.hpp"
#include "core/text.hpp"
#include "transforms/shape_sources.hpp"
#include "transforms/specialize.hpp"

namespace aneext::runtime {
namespace {

bool is_free_somewhere(const mil::Function& function, const std::string& dimension) {
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const std::vector<std::string>& names = function.inputs[i].dim_names;
    for (std::size_t axis = 0; axis < names.size(); ++axis) {
      if (names[axis] == dimension && function.body.params[i]->type.shape[axis] == kFreeDim)
        return !dimension.empty();
    }
  }
  return false;
}

}  // namespace

Shapes shapes_at(const mil::Function& function, const DimensionSizes& sizes, std::int64_t others) {
  Shapes shapes;
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::Input& input = function.inputs[i];
    Shape shape = function.body.params[i]->type.shape;
    if (is_static(shape)) continue;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != kFreeDim) continue;
      const auto size = input.dim_names.empty() ? sizes.end() : sizes.find(input.dim_names[axis]);
      shape[axis] = size == sizes.end() ? others : size->second;
    }
    shapes[input.name] = std::move(shape);
  }
  return shapes;
}

void set_buckets(mil::Function& function, const Buckets& given) {
  std::erase_if(function.buckets,
                [&](const auto& entry) { return !is_free_somewhere(function, entry.first); });
  for (const auto& [dimension, sizes] : given) {
    if (!is_free_somewhere(function, dimension))
      fail<InputError>("buckets: no input has a free dimension named ", quote(dimension));
    function.buckets[dimension] = sizes;
  }
  std::size_t combinations = 1;
  for (auto& [dimension, sizes] : function.buckets) {
    const std::set<std::int64_t> distinct(sizes.begin(), sizes.end());
    if (distinct.empty() || *distinct.begin() < 1 ||
        *distinct.rbegin() > std::numeric_limits<std::int32_t>::max())
      fail<InputError>("the buckets of ", quote(dimension), " must be positive sizes, not ", sizes);
    sizes.assign(distinct.begin(), distinct.end());
    combinations *= sizes.size();
    if (combinations > kMostBuckets)
      fail<InputError>("buckets: a program can have ", kMostBuckets, " combinations of sizes");
  }
  if (function.buckets.empty()) return;
  if (const std::vector<std::string> deciding = transforms::shape_inputs(function);
      !deciding.empty()) {
    fail<InputError>(
        "buckets need shapes that follow from those of the inputs, but here one depends on the "
        "values of ",
        quote(deciding[0]));
  }
}

Shapes padded_shapes(const mil::Function& function, Shapes shapes) {
  for (std::size_t i = 0; i < function.inputs.size(); ++i) {
    const mil::Input& input = function.inputs[i];
    for (std::size_t axis = 0; axis < input.dim_names.size(); ++axis) {
      const auto buckets = function.buckets.find(input.dim_names[axis]);
      if (buckets == function.buckets.end() ||
          function.body.params[i]->type.shape[axis] != kFreeDim)
        continue;
      std::int64_t& size = shapes.at(input.name)[axis];
      const auto next = std::ranges::lower_bound(buckets->second, size);
      if (next == buckets->second.end()) {
        fail<InputError>("input ", quote(input.name), ": ", quote(buckets->first), " is ", size,
                         ", past its last bucket of ", buckets->second.back());
      }
      size = *next;
    }
  }
  return shapes;
}

std::vector<Shapes> bucket_shapes(const mil::Function& function) {
  if (function.buckets.empty()) return {};
  std::vector<DimensionSizes> combinations(1);
  for (const auto& [dimension, sizes] : function.buckets) {
    for (const DimensionSizes& partial : std::exchange(combinations, {})) {
      for (const std::int64_t size : sizes) combinations.emplace_back(partial)[dimension] = size;
    }
  }
  std::vector<Shapes> shapes;
  shapes.reserve(combinations.size());
  for (const DimensionSizes& sizes : combinations) shapes.push_back(shapes_at(function, sizes, 1));
  return shapes;
}

bool has_unbucketed_dims(const mil::Function& function) {
  DimensionSizes sizes;
  for (const auto& entry : function.buckets) sizes[entry.first] = 1;
  return shapes_at(function, sizes, 1) != shapes_at(function, sizes, 2);
}

std::vector<Shape> output_shapes(const mil::Function& function, const Shapes& shapes,
                                 transforms::ConstantPool& pool) {
  const mil::Function exact = transforms::specialize(function, {shapes}, pool);
  std::vector<Shape> found;
  for (const mil::ValuePtr& result : exact.body.results) found.push_back(result->type.shape);
  return found;
}

}  // namespace aneext::runtime
