#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backends/cpu/frame.hpp"
#include "core/mapped_file.hpp"
#include "mil/ir.hpp"

namespace aneext::backends::cpu {

class ArenaPool;

struct OpLabel {
  /// Only errors and profiles need the text, so a plan does not make it.
  std::string describe() const;

  std::string kind;
  mil::Origin origin = {};
};

struct LabeledThunk {
  Thunk run;
  std::shared_ptr<const OpLabel> op;
};

/// Runs the thunks in turn, and names the op in an `InputError`.
void run_thunks(const std::vector<LabeledThunk>& thunks, const Frame& frame);

/// A block of memory that slots point into.
struct Storage {
  enum class Kind : std::uint8_t { Null, Arena, Constant, Input, State, Output };

  Kind kind = Kind::Null;
  std::int64_t position = 0;  ///< The offset in the arena, or the index of the port.
  const std::byte* constant = nullptr;
};

/// All that a run does. Immutable, and shared by the bindings of a program.
struct Schedule {
  std::vector<LabeledThunk> thunks;
  std::vector<Storage> storages;
  std::vector<std::shared_ptr<const void>> constants;  ///< Keeps the storages' memory alive.
  MappedFiles files;  ///< Those that a run reads, such as an embedding's.
  std::shared_ptr<ArenaPool> arenas;
  std::map<std::size_t, std::size_t> in_place;  ///< See `Executable::updates_in_place`.
  int threads = 1;
  bool brief = false;
};

}  // namespace aneext::backends::cpu
