#pragma once

#include <map>
#include <string>

#include "backends/ane/driver/driver.hpp"
#include "core/bytes.hpp"
#include "mil/ir.hpp"

// From a segment to a program on the engine, by way of the compile cache, the fallback spellings
// and `verify`.
namespace aneext::backends::ane {

/// aneext's version, which a pass of `verify` speaks for: the emulation can change with it.
const char* version();

struct Options {
  bool cache = true;
  bool verify = true;
};

/// Loads a prepared function, whose ports are fp16 and of rank 4. The executable's ports are in the
/// function's order, whatever their names.
///
/// Throws `DeviceError` if there is no engine, if Apple's compiler refuses every spelling (the
/// message names the kept MIL), if loading fails, or if `verify` finds a mismatch. Under
/// `device="auto"` the caller warns with that message and uses the CPU.
Loaded load(const mil::Function& function, const Options& options);

/// A user's program, for Apple's compiler to read as it is written.
struct Verbatim {
  Bytes text;
  std::map<std::string, Bytes> weights = {};  ///< As for `mil::WeightFiles`, and so is `folder`.
  std::string folder = {};
  std::string function = {};  ///< As for `mil::Module::function`.
};

/// As above, with no other spelling to try. The ports have their declared types and shapes.
Loaded load(const Verbatim& program, const Options& options);

}  // namespace aneext::backends::ane
