#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backends/ane/driver/object.hpp"
#include "backends/backend.hpp"
#include "failure.hpp"
#include "mil/ir.hpp"
#include "surface.hpp"

namespace aneext_double {

/// A tensor as the engine addresses it: batches, depth, channels, height and width.
struct Geometry {
  Geometry(const aneext::mil::Type& type, std::int64_t extra_row_bytes);

  std::int64_t batches = 1, depth = 1, channels = 1, height = 1, width = 1;
  std::int64_t batch_stride, depth_stride, plane_stride, row_stride;
  std::int64_t row_padding;         ///< The extra bytes.
  aneext::backends::Layout layout;  ///< The same, in the tensor's own shape.
};

struct Port {
  std::string symbol;
  std::int64_t index;  ///< Among the symbols of all procedures.
  aneext::mil::Type type;
  Geometry geometry;
};

struct BoundSurface {
  SurfaceMemory* memory;
  std::int64_t index;
};

struct BoundSurfaces {
  std::vector<BoundSurface> inputs;
  std::vector<BoundSurface> outputs;
};

/// One function of a loaded program.
class Procedure {
 public:
  /// Appends its symbols, sorted as strings, to those of the procedures before it.
  Procedure(const aneext::mil::Function& function, std::vector<std::string>& input_symbols,
            std::vector<std::string>& output_symbols);

  const std::string& name() const { return name_; }
  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }

  Failure check(const BoundSurfaces& surfaces) const;

  /// Reads and writes through the true strides, and poisons the outputs' padding.
  Failure compute(const BoundSurfaces& surfaces);

 private:
  std::string name_;
  std::int64_t row_padding_;
  std::vector<Port> inputs_;
  std::vector<Port> outputs_;
  std::mutex computing_;
  std::vector<aneext::backends::View> dense_inputs_;
  std::vector<aneext::backends::View> dense_outputs_;
  std::unique_ptr<aneext::backends::Binding> emulation_;
};

struct Program {
  /// Throws `CompileError` if the emulation cannot run it.
  explicit Program(const aneext::mil::Module& module);

  /// `modelAttributes`, as wrong as the settings ask.
  aneext::backends::ane::Property describe() const;

  std::vector<std::string> input_symbols;
  std::vector<std::string> output_symbols;
  std::vector<std::unique_ptr<Procedure>> procedures;
  std::atomic<int> slots_taken = 0;
  std::atomic<int> blocking_calls = 0;
};

}  // namespace aneext_double
