#include "backends/cpu/kernels/movement/updated.hpp"

#include "backends/cpu/plan/planner.hpp"
#include "backends/cpu/plan/strides.hpp"
#include "mil/ops/scatter.hpp"

namespace aneext::backends::cpu {

Strided updated_tensor(OpContext& context) {
  Planner& planner = context.planner();
  const mil::Op& op = context.op();
  const Shape& shape = context.output_shape();
  Strided x = planner.locate(mil::updated_operand(op));
  if (op.has("state")) {
    const Strided state = planner.locate(op.input("state"));
    if (x.slot == state.slot && same_strides(shape, x.strides, state.strides)) {
      for (const char* name : {"update", "begin", "end", "updates", "indices"}) {
        const mil::ValuePtr operand = op.input_or_null(name);
        if (operand && planner.locate(operand).slot.storage == state.slot.storage)
          planner.detach(operand);
      }
      planner.prepare_to_write(state.slot);
      planner.define(op.results[0], x);
      return x;
    }
  }
  const bool is_input = planner.storages()[x.slot].kind == Storage::Kind::Input;
  const AxisOrder order = order_in_memory(shape, x.strides);
  Strided result = is_input && x.dtype == DType::Float16
                       ? planner.result_as_output(op.results[0], order)
                       : planner.result(op.results[0], order);
  planner.copy(shape, x, result);
  if (x.dtype == result.dtype && same_strides(shape, x.strides, result.strides)) {
    context.allow_in_place(result.slot, x.slot);
    if (is_input) planner.storages().allow_over_input(result.slot, x.slot);
  }
  return result;
}

}  // namespace aneext::backends::cpu
