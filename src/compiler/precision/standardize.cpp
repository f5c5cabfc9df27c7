#include "compiler/precision/standardize.hpp"

namespace aneext::compiler {

mil::ValuePtr largest_magnitude(mil::Emitter& emitter, const mil::ValuePtr& x, const Axes& axes) {
  if (axes.empty()) return emitter.apply("abs", x);
  const mil::ValuePtr highest = emitter.reduce("reduce_max", x, axes);
  return emitter.apply("maximum", highest,
                       emitter.apply("abs", emitter.reduce("reduce_min", x, axes)));
}

mil::ValuePtr spell_out_standardize(mil::Emitter& emitter, const mil::ValuePtr& x, const Axes& axes,
                                    const mil::ValuePtr& epsilon) {
  const mil::ValuePtr centred = emitter.sub(x, emitter.reduce("reduce_mean", x, axes));
  const mil::ValuePtr floor = emitter.apply("maximum", emitter.apply("sqrt", epsilon), 0x1p-14);
  const mil::ValuePtr largest =
      emitter.apply("maximum", largest_magnitude(emitter, centred, axes), floor);
  // Scaled to at most 16, the squares neither overflow nor leave their mean subnormal.
  const mil::ValuePtr unit = emitter.scale(emitter.apply("real_div", centred, largest), 16);
  const mil::ValuePtr guard = emitter.scale(emitter.apply("real_div", floor, largest), 16);
  const mil::ValuePtr variance = emitter.add(
      emitter.reduce("reduce_mean", emitter.mul(unit, unit), axes), emitter.mul(guard, guard));
  return emitter.mul(unit, emitter.apply("rsqrt", variance));
}

}  // namespace aneext::compiler
