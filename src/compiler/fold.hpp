#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "mil/ir.hpp"

namespace aneext::compiler {

/// Knows a folded weight by how it was derived, and only while some program still uses it.
class FoldCache {
 public:
  /// `backends::evaluate`, or what it gave before for the same op over the same weights.
  std::vector<mil::ConstantPtr> evaluate(const mil::Op& op);

 private:
  struct Identity {
    std::weak_ptr<const mil::Constant> constant;
    std::size_t number = 0;
  };

  std::string key_of(const mil::Op& op);

  std::mutex mutex_;
  std::unordered_map<const mil::Constant*, Identity> identities_;
  std::unordered_map<std::string, std::vector<Identity>> results_;
  std::size_t numbers_ = 0;
};

/// Computes ops whose results are known before any run, within a bound on the memory that adds.
class Folder {
 public:
  explicit Folder(FoldCache* cache = nullptr) : cache_(cache) {}

  /// The results of a typed op, or none if it has to run. Throws `CompileError` for a bad value.
  std::vector<mil::ConstantPtr> fold(const mil::Op& op);

 private:
  bool can_afford(const mil::Op& op);

  FoldCache* cache_;
  std::int64_t elements_added_ = 0;
};

}  // namespace aneext::compiler
