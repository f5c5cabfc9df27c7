#pragma once

#include <memory>
#include <optional>

#include "backends/ane/driver/driver.hpp"
#include "backends/ane/driver/framework.hpp"

namespace aneext::backends::ane {

/// A model that is compiled and loaded for as long as this object lives.
class LoadedModel {
 public:
  /// Takes the folder route, or else the in-memory route. Gives up after the source's timeout,
  /// leaving the compile to finish and clean up by itself. Throws `DeviceError`.
  static std::unique_ptr<LoadedModel> load(const ModelSource& source);

  LoadedModel(const ModelSource& source, bool in_memory);
  LoadedModel(const LoadedModel&) = delete;
  LoadedModel& operator=(const LoadedModel&) = delete;

  /// Unloads it, but does not wait for that behind a compile that was given up.
  ~LoadedModel();

  const Model& model() const { return model_; }

  /// Empty if Apple's cache had the program.
  std::optional<double> compile_seconds() const { return compile_seconds_; }

 private:
  void compile();
  void load_compiled() const;
  void load_from_folder(const ModelSource& source);
  void load_from_memory(const ModelSource& source);

  std::shared_ptr<void> lease_;
  Model model_;
  bool temporary_;
  std::optional<double> compile_seconds_;
};

}  // namespace aneext::backends::ane
