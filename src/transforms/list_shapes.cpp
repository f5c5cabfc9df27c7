#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "core/shape.hpp"
#include "mil/builder.hpp"
#include "transforms/specialize.hpp"

namespace aneext::transforms {
namespace {

class ListShaper {
 public:
  bool changed() const { return changed_; }

  void visit(mil::Block& block) {
    for (mil::Op& op : block.ops) {
      if (op.kind == "make_list" && !is_static(op.results[0]->type.elements[0].shape)) {
        makers_[op.results[0].get()] = &op;
      } else if (op.kind == "list_write" || op.kind == "list_scatter") {
        store(op);
      } else if (op.kind == "while_loop") {
        for (const mil::Block& inner : op.blocks) follow(op.inputs("loop_vars"), inner.params);
        follow(op.inputs("loop_vars"), op.results);
      }
      for (mil::Block& inner : op.blocks) visit(inner);
    }
  }

 private:
  void follow(const std::vector<mil::ValuePtr>& from, const std::vector<mil::ValuePtr>& to) {
    for (std::size_t i = 0; i < std::min(from.size(), to.size()); ++i) {
      const auto found = makers_.find(from[i].get());
      if (found != makers_.end()) makers_.emplace(to[i].get(), found->second);
    }
  }

  void store(const mil::Op& op) {
    follow(op.inputs("ls"), op.results);
    const auto found = makers_.find(op.input("ls").get());
    const Dims element = Dims(op.shape("value")).subspan(op.has("indices") ? 1 : 0);
    if (found == makers_.end() || !is_static(element)) return;
    std::vector<mil::ValuePtr> dims;
    for (const std::int64_t dim : element) dims.push_back(mil::int_value(dim));
    found->second->set({"elem_shape", dims});
    changed_ = true;
  }

  std::unordered_map<const mil::Value*, mil::Op*> makers_;
  bool changed_ = false;
};

}  // namespace

bool fix_list_shapes(mil::Block& body) {
  ListShaper shaper;
  shaper.visit(body);
  return shaper.changed();
}

}  // namespace aneext::transforms
