// Computes softmax(query * key^T ...) * value for a few queries at a time, so that the scores stay
// within the on-chip memory (R53). No key or value is copied, and no result changes.

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include "compiler/passes.hpp"
#include "compiler/work.hpp"
#include "mil/ops/axes.hpp"
#include "mil/rearrange.hpp"

namespace aneext::compiler {
namespace {

std::int64_t rows_of(const ValuePtr& value) {
  return rank_of(value) < 2 ? 1 : shape_of(value)[rank_of(value) - 2];
}

bool multiplies_rows(const Op& op) { return op.kind == "matmul" && !op.flag("transpose_x"); }

/// The ops from the product that gives the scores to the weights, each the only reader of the last.
std::vector<const Op*> find_chain(const UseDef& ir, const ValuePtr& value) {
  constexpr std::size_t kMaxOps = 48;
  std::vector<const Op*> chain;
  bool has_softmax = false;
  for (const Op* op = ir.sole_producer(value); op != nullptr && chain.size() < kMaxOps;) {
    chain.insert(chain.begin(), op);
    if (multiplies_rows(*op)) return has_softmax ? chain : std::vector<const Op*>{};
    const bool is_softmax = op->kind == "softmax" && mil::axis_of(*op) + 1 == op->type("x").rank();
    if (!is_softmax && !has_trait(*op, Trait::Elementwise | Trait::Reshapes)) break;
    has_softmax = has_softmax || is_softmax;
    const Values operands = operands_in_role(*op, Role::Data);
    const auto scores = std::ranges::find_if(operands, [&](const ValuePtr& x) {
      return count_of(x) == count_of(value) && shape_of(x).back() == shape_of(value).back() &&
             ir.sole_producer(x) != nullptr;
    });
    op = scores == operands.end() ? nullptr : ir.producer(*scores);
  }
  return {};
}

/// Of each run of `queries` rows, `count` from `first` on. Grouped heads make several such runs.
struct Rows {
  std::int64_t queries;
  std::int64_t first;
  std::int64_t count;

  Shape of(Shape shape) const {
    shape[shape.size() - 2] = shape[shape.size() - 2] / queries * count;
    return shape;
  }
};

class AttentionSplitter {
 public:
  explicit AttentionSplitter(PassContext& context) : context_(context) {}

  ValuePtr visit(Rewriter& rewriter, const Op& op) {
    if (!multiplies_rows(op)) return nullptr;
    const ValuePtr& weights = op.input("x");
    const ValuePtr& result = op.results[0];
    const double share = context_.target.operand_bytes / static_cast<double>(stored_bytes(weights));
    // With few keys, the slices and the concat would be a large part of the work.
    if (share >= 1 || count_of(weights) < 4 * count_of(result)) return nullptr;
    std::vector<const Op*> chain = find_chain(rewriter, weights);
    if (chain.empty()) return nullptr;
    chain.push_back(&op);
    std::int64_t queries = 0;
    for (const Op* step : chain) queries = std::gcd(queries, rows_of(step->results[0]));
    if (queries == 1 || in_runs(weights, queries)[0] > context_.target.extent) return nullptr;

    context_.note(op, Rule::OnChipMemory,
                  "it takes a few queries at a time, so that the scores stay on the chip");
    const auto fitting = static_cast<std::int64_t>(share * static_cast<double>(queries));
    const std::int64_t pieces = std::min<std::int64_t>(
        ceil_div(queries, std::max<std::int64_t>(fitting, 1)), kEngineBranches);
    const std::int64_t step = ceil_div(queries, pieces);
    Values parts;
    for (std::int64_t first = 0; first < queries; first += step) {
      const Rows rows{queries, first, std::min(step, queries - first)};
      const ValuePtr part = compute(rewriter, chain, rows);
      parts.push_back(rewriter.reshape(part, in_runs(part, rows.count)));
    }
    return rewriter.reshape(rewriter.concat(parts, 1), shape_of(result));
  }

 private:
  static Shape in_runs(const ValuePtr& value, std::int64_t length) {
    const std::int64_t width = shape_of(value).back();
    return {count_of(value) / (length * width), length, width};
  }

  ValuePtr compute(Rewriter& rewriter, const std::vector<const Op*>& chain, const Rows& rows) {
    ValuePtr whole;
    ValuePtr part;
    for (const Op* step : chain) {
      rewriter.set_origin(step->origin);
      part = has_trait(*step, Trait::Reshapes)
                 ? rewriter.reshape(part, rows.of(shape_of(step->results[0])))
                 : apply_to_rows(rewriter, *step, rows, whole, part);
      whole = step->results[0];
    }
    return part;
  }

  /// `part` is those rows of the operand `whole`.
  ValuePtr apply_to_rows(Rewriter& rewriter, const Op& op, const Rows& rows,
                         const ValuePtr& whole = nullptr, const ValuePtr& part = nullptr) {
    std::vector<mil::Argument> args = op.args;
    for (mil::Argument& argument : args) {
      if (op.kind == "matmul" && argument.name != "x") continue;
      ValuePtr& value = argument.values[0];
      value = value == whole ? part : take_rows(rewriter, value, rows);
    }
    return rewriter.emit(op.kind, std::move(args));
  }

  // A mask is sliced once for all the layers.
  ValuePtr take_rows(Rewriter& rewriter, const ValuePtr& value, const Rows& rows) {
    if (rows_of(value) == 1) return value;
    // No bool is known to go through a slice, so its comparison is made again.
    if (value->type.dtype == DType::Bool)
      return apply_to_rows(rewriter, *rewriter.producer(value), rows);
    ValuePtr& taken = slices_[{value, rows.queries, rows.first, rows.count}];
    if (taken) return taken;
    const Shape runs = in_runs(value, rows.queries);
    const Shape shape = rows.of(shape_of(value));
    if (value->constant) {
      const mil::ConstantPtr some = mil::sliced(mil::reshaped(value->constant, runs),
                                                {0, rows.first, 0}, {runs[0], rows.count, runs[2]});
      return taken = mil::make_value(mil::reshaped(some, shape), value->name);
    }
    return taken = rewriter.reshape(
               rewriter.slice(rewriter.reshape(value, runs), 1, rows.first, rows.count), shape);
  }

  PassContext& context_;
  std::map<std::tuple<ValuePtr, std::int64_t, std::int64_t, std::int64_t>, ValuePtr> slices_;
};

}  // namespace

void split_attention(mil::Block& block, PassContext& context) {
  AttentionSplitter splitter(context);
  Rewriter::run(block,
                [&](Rewriter& rewriter, const Op& op) { return splitter.visit(rewriter, op); });
}

}  // namespace aneext::compiler
