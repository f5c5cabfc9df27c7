#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "aneext/program.hpp"

namespace aneext {

struct CompileOptions {
  /// Weight files by path, as MIL spells it. They are copied.
  std::map<std::string, std::span<const std::byte>> weights = {};
  /// `Ane` throws unless there is an engine and every op runs on it.
  Device device = Device::Auto;
  bool allow_cpu = false;     ///< Lets `Ane` have CPU segments.
  std::string function = {};  ///< Empty for `main`, or the only function.
  /// Fixes free dimensions, by input name, or as `{"length", {128}}` by a dimension's name.
  Shapes shapes = {};
  std::optional<DType> io_dtype = {};  ///< The type of every float port.
  std::string emulate = {};  ///< A chip such as "M1", whose numerics the CPU then reproduces.
  bool verbatim = false;     ///< Skips our passes.
  bool verify = true;        ///< Checks each engine segment against the emulation, once.
  int threads = 0;           ///< Of the CPU backend; 0 chooses.
  bool cache = true;         ///< Keeps what Apple's compiler made, for later processes.
  /// Typical inputs, by which values are scaled to suit fp16. What they show is saved.
  std::vector<Tensors> samples = {};
  /// Names, kinds or places of ops to keep on the CPU, or glob patterns of them.
  std::vector<std::string> cpu_ops = {};
  /// Checks the first input on the CPU and watches every run, so that fp16's range gives no wrong
  /// answer. Without it, the answer is the engine's own.
  bool guard = true;
  /// `compile` and new shapes do not wait for the engine's program. The CPU answers until it is
  /// loaded.
  bool background = false;
  /// Sizes by the name of a free dimension. Each is compiled now; a call is padded with zeros to
  /// the next, and its outputs trimmed. It throws if that changes the model's answers.
  Buckets buckets = {};
};

/// Compiles and loads MIL text, a `.mil` file, or a folder with `model.mil`. Throws `ParseError`,
/// `CompileError`, `DeviceError`, or `InputError` for a wrong option.
Program compile(const std::string& source, const CompileOptions& options = {});

}  // namespace aneext
