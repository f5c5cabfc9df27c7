#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "runtime/stages/whole_check.hpp"

namespace aneext::runtime {

/// What the requests of a staged specialisation share.
struct StagedWhole {
  mil::Function function;
  std::shared_ptr<StageLoader> loader;
  std::shared_ptr<SpecializedProgram> first;  ///< The stages as they were first loaded.
  WholeCheck check;
};

/// A specialisation whose requests run `staged`, which `loader` made of `function`.
std::shared_ptr<SpecializedProgram> take_requests(std::shared_ptr<SpecializedProgram> staged,
                                                  mil::Function function,
                                                  std::shared_ptr<StageLoader> loader);

/// The one step of a request whose program has stages. Its outputs and states change only once
/// every stage has run.
class StagedStep final : public backends::HostBinding {
 public:
  /// Without `outputs`, each run gives the request new tensors, of the shapes that it finds.
  StagedStep(std::shared_ptr<StagedWhole> whole, RequestState& request,
             std::vector<backends::View> inputs, std::vector<backends::View> states,
             std::vector<backends::View> outputs);

  backends::RunReport run() override;

  /// The steps of the stages go to `run_step`.
  backends::RunReport run_with(const StepRunner& run_step);

  std::vector<std::weak_ptr<Guard>> guards() const {
    return whole_->loader->guards(*whole_->first);
  }

 private:
  void commit(const Views& results, const Views& next_arguments);

  const std::shared_ptr<StagedWhole> whole_;
  RequestState& request_;
  const std::vector<backends::View> inputs_;
  const std::vector<backends::View> states_;
  const std::vector<backends::View> outputs_;
  Views arguments_;
};

}  // namespace aneext::runtime
