#include "backends/cpu/plan/constants.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "backends/cpu/weights/decompress.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"

namespace aneext::backends {

/// Owns nothing: an entry lasts as long as some program uses it.
class WeightCache {
 public:
  std::shared_ptr<const void> get(const std::string& key,
                                  const std::vector<mil::ConstantPtr>& sources,
                                  const cpu::Constants::Make& make) {
    const std::lock_guard lock(mutex_);
    if (const auto found = entries_.find(key); found != entries_.end() && found->second.valid()) {
      if (auto made = found->second.made.lock()) return made;
    }
    std::shared_ptr<const void> made = make();
    for (const mil::ConstantPtr& source : sources) source->data.release_pages();
    if (entries_.size() >= sweep_at_) {
      std::erase_if(entries_, [](const auto& entry) { return !entry.second.valid(); });
      sweep_at_ = 2 * entries_.size() + 64;
    }
    entries_[key] = {made, {sources.begin(), sources.end()}};
    return made;
  }

 private:
  struct Entry {
    std::weak_ptr<const void> made;
    /// The key holds their addresses, which another constant can have once they are gone.
    std::vector<std::weak_ptr<const mil::Constant>> sources;

    bool valid() const {
      return !made.expired() && std::none_of(sources.begin(), sources.end(),
                                             [](const auto& source) { return source.expired(); });
    }
  };

  std::recursive_mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::size_t sweep_at_ = 64;
};

std::shared_ptr<WeightCache> make_weight_cache() { return std::make_shared<WeightCache>(); }

}  // namespace aneext::backends

namespace aneext::backends::cpu {
namespace {

/// Pruned, palettised and quantised at once makes three. Each level multiplies the work.
constexpr int kMostNestedForms = 4;

mil::ConstantPtr scaled_weight(const mil::Op& op) {
  const Shape& shape = op.shape("x");
  const std::vector<float> scale = op.constant("scale").floats();
  std::vector<float> elements(static_cast<std::size_t>(element_count(shape)));
  make_reader(op.input("x")->constant)->read(0, std::ssize(elements), elements.data());
  const std::size_t inner = elements.size() / scale.size();
  for (std::size_t row = 0; row < scale.size(); ++row) {
    for (std::size_t i = 0; i < inner; ++i) elements[row * inner + i] *= scale[row];
  }
  return mil::make_constant(DType::Float32, shape, Bytes::adopt(std::move(elements)));
}

std::size_t result_index(const mil::Op& op, const mil::ValuePtr& value) {
  return std::find(op.results.begin(), op.results.end(), value) - op.results.begin();
}

}  // namespace

bool Constants::defer(const mil::Op& op) {
  if (!op.is_constexpr()) return false;
  int nesting = 1;
  for (const mil::Argument& argument : op.args) {
    for (const mil::ValuePtr& value : argument.values) {
      if (!is_constant(value)) fail("argument ", quote(argument.name), " must be a constant");
      if (!value->constant) nesting = std::max(nesting, nesting_.at(value.get()) + 1);
    }
  }
  if (nesting > kMostNestedForms) {
    fail("a weight can be compressed ", kMostNestedForms, " times over, and no more");
  }
  for (const mil::ValuePtr& result : op.results) {
    deferred_[result.get()] = &op;
    nesting_[result.get()] = nesting;
  }
  return true;
}

bool Constants::is_constant(const mil::ValuePtr& value) const {
  return value->constant != nullptr || deferred_.contains(value.get());
}

const mil::Op* Constants::compressed(const mil::ValuePtr& value) const {
  const auto found = deferred_.find(value.get());
  if (found == deferred_.end() || found->second->kind == kScaledWeight) return nullptr;
  for (const mil::Argument& argument : found->second->args) {
    if (found->second->known(argument.name) == nullptr) return nullptr;
  }
  return found->second;
}

mil::ConstantPtr Constants::constant(const mil::ValuePtr& value) const {
  if (value->constant) {
    if (!value->constant->has_data()) {
      fail(quote(value->name), " is in a weight file that was not read");
    }
    return value->constant;
  }
  const auto found = deferred_.find(value.get());
  if (found == deferred_.end()) fail(quote(value->name), " must be a constant");
  mil::Op op = *found->second;
  for (mil::Argument& argument : op.args) {
    for (mil::ValuePtr& operand : argument.values) operand = mil::make_value(constant(operand));
  }
  if (op.kind == kScaledWeight) return scaled_weight(op);
  return expand_constexpr(op)[result_index(op, value)];
}

void Constants::identify(const mil::ValuePtr& value, std::string& key,
                         std::vector<mil::ConstantPtr>& sources) const {
  if (value == nullptr) {
    key += "-,";
  } else if (const mil::ConstantPtr& known = value->constant) {
    // Each specialisation makes its small constants anew, so those go by content.
    if (known->has_data() && known->strings.empty() && known->data.size() <= 64) {
      key += cat(known->type.dtype, known->type.shape, known->data.text(), ',');
    } else {
      key += cat('@', reinterpret_cast<std::uintptr_t>(known.get()), ',');
      sources.push_back(known);
    }
  } else {
    const auto found = deferred_.find(value.get());
    if (found == deferred_.end()) fail(quote(value->name), " must be a constant");
    key += cat(found->second->kind, result_index(*found->second, value), '(');
    for (const mil::Argument& argument : found->second->args) {
      key += argument.name;
      for (const mil::ValuePtr& operand : argument.values) identify(operand, key, sources);
    }
    key += ')';
  }
}

std::shared_ptr<const void> Constants::cached(const std::vector<mil::ValuePtr>& operands,
                                              std::string_view tag, const Make& make) const {
  std::string key = cat(tag, ':');
  std::vector<mil::ConstantPtr> sources;
  for (const mil::ValuePtr& operand : operands) identify(operand, key, sources);
  return cache_->get(key, sources, make);
}

}  // namespace aneext::backends::cpu
