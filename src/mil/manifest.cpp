#include "mil/manifest.hpp"

#include <unordered_set>

#include "core/text.hpp"
#include "mil/blob_writer.hpp"
#include "mil/builder.hpp"
#include "mil/calibration.hpp"
#include "mil/parser.hpp"
#include "mil/printer.hpp"

namespace aneext::mil {
namespace {

// A program is saved in the earliest version that holds all of it, which more releases can read.
constexpr std::int64_t kFirstVersion = 1;
constexpr std::int64_t kNamedDimsVersion = 2;
// A reader that passed over a calibration would give wrong answers.
constexpr std::int64_t kCalibratedVersion = 3;
constexpr std::int64_t kLatestVersion = kCalibratedVersion;
// A calibration goes by the compiler's passes, which can change while the rest does not.
constexpr std::int64_t kCalibrationVersion = 1;

ModelFile manifest_of(std::vector<Attribute> entries, std::int64_t version) {
  entries.push_back({"format_version", int_value(version)->constant});
  return {kManifestFile, {Bytes::copy_of(print_attributes(entries) + "\n")}};
}

}  // namespace

std::vector<ModelFile> manifest_files(const Function& function) {
  BlobWriter blobs("parameters");
  std::vector<Attribute> entries;
  std::vector<std::string> inputs;
  std::int64_t version = kFirstVersion;
  for (const Input& input : function.inputs) {
    if (input.initial)
      entries.push_back({cat("parameter_", inputs.size()), blobs.store(input.initial)});
    if (!input.dim_names.empty()) {
      const char* key = input.strict_dims ? "dims_" : "loose_dims_";
      entries.push_back({cat(key, inputs.size()), string_tensor(input.dim_names)});
      version = kNamedDimsVersion;
    }
    inputs.push_back(input.name);
  }
  entries.push_back({"inputs", string_tensor(std::move(inputs))});
  entries.push_back({"outputs", string_tensor(function.outputs)});
  // A reader that passes over these gives the same answers.
  std::vector<std::string> bucketed;
  for (const auto& [dimension, sizes] : function.buckets) {
    entries.push_back({cat("buckets_", bucketed.size()), ints_value(sizes)->constant});
    bucketed.push_back(dimension);
  }
  if (!bucketed.empty()) entries.push_back({"bucketed_dims", string_tensor(std::move(bucketed))});
  const std::size_t uncalibrated = entries.size();
  set_calibration(entries, calibration_in(function.attributes));
  if (entries.size() > uncalibrated) {
    entries.push_back({"calibration_version", int_value(kCalibrationVersion)->constant});
    version = kCalibratedVersion;
  }
  std::vector<ModelFile> files = blobs.take_files();
  files.push_back(manifest_of(std::move(entries), version));
  return files;
}

ModelFile unfinished_manifest() {
  return manifest_of({{"unfinished", bool_value(true)->constant}}, kFirstVersion);
}

Manifest::Manifest(std::string_view text, const std::string& file, WeightFiles& weights)
    : file_(escape_name(file)), entries_(parse_attributes(text, file_, &weights)) {
  const ConstantPtr version = find("format_version");
  if (!version || version->type != Type{DType::Int32}) fail(file_, " has no format_version");
  if (version->integer() < kFirstVersion || version->integer() > kLatestVersion) {
    fail(file_, " has format version ", version->integer(),
         ", but this aneext reads versions up to ", kLatestVersion, "; upgrade aneext");
  }
  const ConstantPtr calibration = find("calibration_version");
  if (calibration &&
      (calibration->type != Type{DType::Int32} || calibration->integer() != kCalibrationVersion)) {
    fail(file_, " has a calibration_version that this aneext does not read; upgrade aneext");
  }
  if (find("unfinished")) fail(file_, ": this program is being saved, or its save was interrupted");
}

Module Manifest::apply(Module module) const {
  if (module.functions.size() != 1) fail(file_, " describes one function, but model.mil has more");
  Function& function = module.functions[0];
  const std::vector<std::string>& inputs = names("inputs", function.inputs.size());
  function.outputs = names("outputs", function.outputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const ConstantPtr initial = find(cat("parameter_", i));
    const Type& declared = function.body.params[i]->type;
    if (initial && (initial->type != declared || !declared.is_tensor())) {
      fail(file_, ": parameter ", quote(inputs[i]), " is ", to_string(initial->type),
           ", but model.mil declares ", to_string(declared));
    }
    const ConstantPtr loose = find(cat("loose_dims_", i));
    const ConstantPtr dims = loose ? loose : find(cat("dims_", i));
    if (dims && dims->strings.size() != declared.rank()) {
      fail(file_, " does not name the ", declared.rank(), " dimensions of ", quote(inputs[i]));
    }
    function.inputs[i] = {inputs[i], initial, {}, !loose};
    if (dims) function.inputs[i].dim_names = dims->strings;
  }
  const ConstantPtr bucketed = find("bucketed_dims");
  for (std::size_t i = 0; bucketed && i < bucketed->strings.size(); ++i) {
    const ConstantPtr sizes = find(cat("buckets_", i));
    if (!sizes || !sizes->type.is_tensor() || sizes->type.dtype != DType::Int32 ||
        !sizes->has_data())
      fail(file_, " does not give the buckets of ", quote(bucketed->strings[i]));
    function.buckets[bucketed->strings[i]] = sizes->integers();
  }
  Calibration calibration = calibration_in(entries_);
  // Where the samples' sizes were not saved, they vouch for no free dimension.
  if (!calibration.ranges.empty() && calibration.sizes.empty()) add_sizes(calibration, function);
  set_calibration(function.attributes, calibration);
  return module;
}

ConstantPtr Manifest::find(std::string_view name) const {
  for (const Attribute& entry : entries_) {
    if (entry.name == name) return entry.value;
  }
  return nullptr;
}

const std::vector<std::string>& Manifest::names(std::string_view key, std::size_t count) const {
  const ConstantPtr entry = find(key);
  if (!entry || entry->strings.size() != count ||
      std::unordered_set(entry->strings.begin(), entry->strings.end()).size() != count) {
    fail(file_, " does not name the ", count, " ", key, " of model.mil, each once");
  }
  return entry->strings;
}

}  // namespace aneext::mil
