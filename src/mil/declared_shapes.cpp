#include "mil/declared_shapes.hpp"

#include <vector>

#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/op_table.hpp"
#include "mil/walk.hpp"

namespace aneext::mil {
namespace {

void require_true_results(const Op& op) {
  const std::vector<Type> types = infer_types(op);
  if (types.size() != op.results.size()) {
    fail("it has ", types.size(), " results, not ", op.results.size());
  }
  for (std::size_t i = 0; i < types.size(); ++i) {
    const Type& declared = op.results[i]->type;
    if (!compatible(declared, types[i])) {
      fail("it gives ", to_string(types[i]), ", not ", to_string(declared));
    }
    if (!is_static(types[i].shape) && !has_trait(op, Trait::ChecksShape)) {
      fail("its shape ", types[i].shape, " is known only while it runs, but is declared ",
           declared.shape);
    }
  }
}

}  // namespace

void require_true_shapes(const Block& body) {
  for_each_op(body, [](const Op& op) {
    try {
      require_true_results(op);
    } catch (const CompileError& error) {
      fail(op.describe(), ": ", error.what());
    }
  });
}

}  // namespace aneext::mil
