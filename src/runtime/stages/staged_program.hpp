#pragma once

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "runtime/locks.hpp"
#include "runtime/specialized_program.hpp"
#include "transforms/stages.hpp"

namespace aneext::runtime {

/// A function of fixed input shapes that has been cut into stages.
struct StagedProgram {
  transforms::Stages cut;
  StagePath path = {};
  std::string cpu_reason = {};  ///< Why its free stages are not for the engine, if they are not.
  std::vector<std::shared_ptr<SpecializedProgram>> loaded = {};  ///< Null for a free stage.
};

/// Loads the functions of one program, cutting those that need it. It keeps the *variants* of free
/// stages: their specialisations for the values that runs have brought. Safe from many threads.
class StageLoader {
 public:
  StageLoader(ProgramOptions options, std::shared_ptr<PlanStore> store,
              std::shared_ptr<ProgramCore> core)
      : store_(std::move(store)), core_(std::move(core)), options_(std::move(options)) {}

  /// Of the whole function, with fixed input shapes. With a `cpu_reason` it is all on the CPU.
  /// Throws as `load_plan` does.
  /// Unless the result has stages, this leaves `function` empty, which saves a copy.
  std::shared_ptr<SpecializedProgram> load(mil::Function& function, LoadReport& report,
                                           const std::string& cpu_reason = {});

  /// It compiles if need be. Warnings go to the program's mailbox.
  std::shared_ptr<SpecializedProgram> variant(const std::shared_ptr<const StagedProgram>& program,
                                              std::size_t stage, transforms::Specialization fixed);

  /// Of `specialized`, of its fixed stages, and of every variant.
  std::vector<std::weak_ptr<Guard>> guards(const SpecializedProgram& specialized) const;

  /// Throws `Error` once the program is closed.
  ProgramOptions options();
  PlanStore& store() const { return *store_; }
  void close();

 private:
  struct Variant {
    std::weak_ptr<const StagedProgram> owner;
    std::size_t stage = 0;
    std::shared_ptr<SpecializedProgram> specialized;
    bool on_engine = false;
  };

  void require_open() const;
  ProgramOptions options_at(StagePath path, const std::string& cpu_reason) const;
  std::shared_ptr<SpecializedProgram> load_part(mil::Function& function,
                                                const ProgramOptions& options, LoadReport& report);
  std::shared_ptr<const StagedProgram> load_stages(transforms::Stages cut,
                                                   const ProgramOptions& options,
                                                   LoadReport& report);
  std::shared_ptr<SpecializedProgram> find(const std::shared_ptr<const StagedProgram>& owner,
                                           std::size_t stage,
                                           const transforms::Specialization& fixed);
  std::size_t count_engine_variants();
  void drop_idle_requests();
  void drop_oldest(bool on_engine, std::size_t kept);

  const std::shared_ptr<PlanStore> store_;
  const std::shared_ptr<ProgramCore> core_;

  SlowMutex mutex_;
  // Guarded by `mutex_`.
  ProgramOptions options_;
  Suspects suspects_;
  bool has_warned_ = false;
  bool is_closed_ = false;

  std::vector<Variant> variants_;  ///< The one used last comes last. Guarded by `BriefLock`.
};

}  // namespace aneext::runtime
