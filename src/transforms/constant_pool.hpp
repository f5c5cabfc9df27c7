#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "mil/ir.hpp"

namespace aneext::transforms {

/// Computes an op whose operands are all constants and whose results are tensors of fixed shapes,
/// in their declared dtypes. Throws `CompileError` for a bad value, such as an index.
using Evaluator = std::vector<mil::ConstantPtr> (*)(const mil::Op&);

/// Everything that is derived from a model's weights, known by how it was derived. The
/// specialisations of a program thus get the same folded weight, and one packed copy of it.
/// The pool owns none of it: an entry lasts while something uses it. Safe from many threads.
class ConstantPool {
 public:
  using Identify = std::function<std::string(const mil::ValuePtr&)>;
  using Make = std::function<std::shared_ptr<const void>()>;

  explicit ConstantPool(Evaluator evaluator) : evaluator_(evaluator) {}

  /// The results of an op on constants. One whose data was not read gives more such.
  std::vector<mil::ConstantPtr> evaluate(const mil::Op& op);

  /// Text that only equal constants share. A small one goes by its content.
  std::string identity(const mil::ConstantPtr& constant);
  /// The same for a result of `op`, which need not be computed, from those of its operands.
  std::string identity(const mil::Op& op, std::size_t result, const Identify& identify);

  /// What `make` gives, or gave before for `key`, which holds the identities of all that it reads.
  std::shared_ptr<const void> derive(const std::string& key, const Make& make);

 private:
  struct Known {
    std::weak_ptr<const mil::Constant> constant;
    std::string identity;
  };

  std::string number_for(std::string recipe);
  void drop_expired_entries();

  Evaluator evaluator_;
  std::recursive_mutex mutex_;
  /// They outlast their results, so that a chain of folds still finds its end when its middle has
  /// been freed. Every new shape adds some, so those that a whole generation has not used are
  /// dropped.
  std::unordered_map<std::string, std::size_t> recipes_;
  std::unordered_map<std::string, std::size_t> older_recipes_;
  std::size_t recipe_bytes_ = 0;
  std::unordered_map<const mil::Constant*, Known> constants_;
  std::unordered_map<std::string, std::weak_ptr<const void>> derived_;
  std::size_t numbers_ = 0;
  std::size_t sweep_at_ = 64;
};

/// An identity for a constant of any size, which costs as much as reading it.
std::string content_of(const mil::Constant& constant);

/// Whether the pool evaluates `op` by moving bytes in their own type, or by sharing them.
bool is_rearrangement(const mil::Op& op);

}  // namespace aneext::transforms
