#include "compiler/report/estimate.hpp"

#include <algorithm>

#include "compiler/work.hpp"

namespace aneext::compiler {

double estimate_seconds(const mil::Function& segment, const Target& target) {
  double flops = 0;
  double weight_bytes = 0;
  double port_bytes = 0;
  for (const Op& op : segment.body.ops) {
    flops += 2 * static_cast<double>(multiply_adds(op));
    mil::for_each_operand(op, [&](const ValuePtr& value) {
      if (value->constant) weight_bytes += static_cast<double>(stored_bytes(value));
    });
  }
  for (const Values* ports : {&segment.body.params, &segment.body.results}) {
    for (const ValuePtr& port : *ports) port_bytes += static_cast<double>(stored_bytes(port));
  }
  const double traffic =
      weight_bytes / target.weight_bytes_per_second + port_bytes / target.port_bytes_per_second;
  return target.dispatch_seconds + std::max(flops / target.flops_per_second, traffic);
}

}  // namespace aneext::compiler
