#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "backends/ane/driver/loaded_model.hpp"
#include "backends/ane/driver/wiring.hpp"

namespace aneext::backends::ane {

class EngineProgram final : public Executable {
 public:
  EngineProgram(std::unique_ptr<LoadedModel> loaded, Wiring wiring);
  ~EngineProgram() override;

  const std::vector<Layout>& inputs() const override { return wiring_.inputs.layouts; }
  const std::vector<Layout>& outputs() const override { return wiring_.outputs.layouts; }
  std::unique_ptr<Binding> bind(std::vector<View> inputs, std::vector<View> outputs) override;

  const Model& model() const { return loaded_->model(); }
  const Wiring& wiring() const { return wiring_; }
  bool reports_time() const { return reports_time_; }

  /// Counts the completion handlers that exist, which may outlive the program.
  const std::shared_ptr<std::atomic<int>>& handlers() const { return handlers_; }

  /// Evaluates once on zeros, before the program is shared. Only that shows whether it runs at all,
  /// how large its surfaces must be (R8), and whether the system reports the engine's time.
  void try_out();

 private:
  void enlarge_surfaces();

  std::unique_ptr<LoadedModel> loaded_;
  Wiring wiring_;
  bool reports_time_;
  const std::shared_ptr<std::atomic<int>> handlers_ = std::make_shared<std::atomic<int>>(0);
};

}  // namespace aneext::backends::ane
