#include "backends/cpu/fusion/fusion.hpp"

#include <utility>

#include "core/dtype.hpp"
#include "mil/walk.hpp"

namespace aneext::backends::cpu {
namespace {

void elide_float_casts(mil::Block& block) {
  mil::Substitution replacements;
  for (mil::Op& op : block.ops) {
    mil::substitute(op, replacements);
    if (op.kind == "cast" && is_float(op.type("x").dtype) && is_float(op.results[0]->type.dtype)) {
      replacements[op.results[0]] = op.input("x");
    }
  }
  for (mil::ValuePtr& result : block.results) {
    if (replacements.contains(result)) result = replacements.at(result);
  }
  mil::remove_dead_ops(block);
}

}  // namespace

void fuse(mil::Block& block) { elide_float_casts(block); }

}  // namespace aneext::backends::cpu
