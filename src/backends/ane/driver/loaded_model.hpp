#pragma once

#include <memory>
#include <optional>

#include "backends/ane/driver/driver.hpp"
#include "backends/ane/driver/framework.hpp"

namespace aneext::backends::ane {

/// A model that is compiled and loaded for as long as this object lives.
class LoadedModel {
 public:
  /// Gives up after the source's timeout, leaving the compile to finish and clean up by itself.
  /// Throws `DeviceError`.
  static std::unique_ptr<LoadedModel> load(const ModelSource& source);

  explicit LoadedModel(const ModelSource& source);
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;

  /// Unloads it, but does not wait for that behind a compile that was given up.
  ~LoadedModel();

  const Model& model() const { return model_; }

  /// Empty if Apple's cache had the program.
  std::optional<double> compile_seconds() const { return compile_seconds_; }

  /// Whether it was loaded with the statistics mask, without which no run reports its time.
  bool has_statistics() const { return has_statistics_; }

 private:
  void compile();
  void load_compiled();
  void load_from_folder(const ModelSource& source);
  void load_from_memory(const ModelSource& source);

  std::shared_ptr<void> lease_;
  Model model_;
  bool temporary_;
  bool has_statistics_ = false;
  std::optional<double> compile_seconds_;
};

}  // namespace aneext::backends::ane
