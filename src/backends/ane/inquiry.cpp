#include "backends/ane/inquiry.hpp"

#include <numeric>
#include <utility>
#include <vector>

#include "backends/ane/cache/cache_folder.hpp"
#include "backends/ane/cache/verdict.hpp"
#include "core/host.hpp"
#include "core/shape.hpp"
#include "core/text.hpp"
#include "mil/builder.hpp"

namespace aneext::backends::ane {
namespace {

std::string this_machine() { return cat(status().name, " (OS build ", status().os_build, ")"); }

// It has what any program may need: a weight file, padded rows, and ports that can be mixed up.
mil::Function trivial_function() {
  const mil::Type type{DType::Float16, {1, 4, 3, 5}};
  std::vector<float> weights(static_cast<std::size_t>(element_count(type.shape)));
  std::iota(weights.begin(), weights.end(), 1.0F);
  const mil::ValuePtr weight = mil::make_value(
      mil::make_constant(type.dtype, type.shape, std::span<const float>(weights)), "weight");
  const mil::ValuePtr a = mil::make_value(type, "in00");
  const mil::ValuePtr b = mil::make_value(type, "in01");
  mil::Builder builder;
  const mil::Values results{builder.add("sub", {{"x", a}, {"y", b}}),
                            builder.add("mul", {{"x", a}, {"y", weight}})};
  return {.body = {{a, b}, builder.take(), results},
          .inputs = {{"in00"}, {"in01"}},
          .outputs = {"out00", "out01"}};
}

class EngineInquiry final : public Inquiry {
 public:
  EngineInquiry(std::unique_ptr<Build> build, Verdict verdict, bool is_remembered, bool verify)
      : build_(std::move(build)),
        verdict_(std::move(verdict)),
        is_remembered_(is_remembered),
        verify_(verify && verdict_.fault != Fault::Refused) {}

  Fault fault() const override { return verdict_.fault; }
  std::string machine() const override { return this_machine(); }

  std::optional<std::string> earlier_findings() const override {
    return is_remembered_ ? std::optional(verdict_.findings) : std::nullopt;
  }

  bool device_works() override { return !fault_of({trivial_function()}); }
  bool recurs_in(const Excerpt& part) override { return fault_of(part) == verdict_.fault; }

  void conclude(const std::string& findings) override {
    write_verdict(build_->entry(), {verdict_.fault, verdict_.error, findings});
  }

 private:
  // The first trial finds a route that works, so that each later one is a single compile.
  std::optional<Fault> fault_of(const Excerpt& part) {
    check_interrupt();
    try {
      Recipe recipe = recipe_for(part.function);
      if (verify_ && part.make_feeder) recipe.feeder = part.make_feeder();
      Build trial(std::move(recipe), false);
      const Outcome outcome =
          route_ ? trial.by_route(*route_, verify_) : trial.by_either_route(verify_);
      route_ = trial.route();
      const auto* failure = std::get_if<Failure>(&outcome);
      if (failure == nullptr) return std::nullopt;
      if (!failure->fault) throw DeviceError(failure->error);
      return failure->fault;
    } catch (const CacheError& error) {
      throw DeviceError(error.what());
    }
  }

  std::unique_ptr<Build> build_;
  Verdict verdict_;
  bool is_remembered_;
  bool verify_;
  std::optional<Route> route_;
};

[[noreturn]] void open_inquiry(std::unique_ptr<Build> build, const Verdict& verdict,
                               bool is_remembered, bool verify) {
  const DeviceError& cause = verdict.error;
  const std::string message =
      cat("on ", this_machine(), ", ",
          verdict.fault == Fault::Refused
              ? cat("Apple's compiler refused the program",
                    is_remembered ? " earlier (`aneext cache clear` makes it try again)" : "",
                    ". It said: ", cause.text())
              : cat(cause.what(), is_remembered ? " (`aneext cache clear` forgets this)" : ""),
          ". The MIL is kept for a bug report in ", build->entry().model_folder(), "/model.mil");
  throw FunctionFailure(
      DeviceError(message, cause.domain(), cause.code(), cause.text()),
      std::make_shared<EngineInquiry>(std::move(build), verdict, is_remembered, verify));
}

}  // namespace

Loaded load_or_inquire(std::unique_ptr<Build> build, bool verify) {
  const CacheEntry& entry = build->entry();
  const std::optional<Verdict> earlier = read_verdict(entry);
  if (earlier && build->is_stored() && (verify || earlier->fault != Fault::Wrong))
    open_inquiry(std::move(build), *earlier, true, verify);

  Outcome outcome = build->by_either_route(verify);
  if (auto* loaded = std::get_if<Loaded>(&outcome)) {
    if (verify || !earlier) {
      entry.set_note(kVerdictNote, "");
      entry.set_note(kRefusedNote, "");
    }
    return std::move(*loaded);
  }
  const Failure& failure = std::get<Failure>(outcome);
  if (!failure.fault) throw DeviceError(failure.error);
  entry.set_note(kRefusedNote, failure.error.what());
  open_inquiry(std::move(build), {*failure.fault, failure.error, ""}, false, verify);
}

}  // namespace aneext::backends::ane
