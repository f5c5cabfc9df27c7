#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "aneext/error.hpp"
#include "backends/ane/driver/driver.hpp"
#include "backends/ane/driver/object.hpp"
#include "core/bytes.hpp"

// Apple's private classes, one call at a time and with no policy. The framework must be loaded, and
// the feature that a call belongs to must have passed its check. Failures throw `DeviceError`.
namespace aneext::backends::ane {

namespace feature {
inline constexpr std::string_view kRequests = "requests";
inline constexpr std::string_view kFolderRoute = "folder route";
inline constexpr std::string_view kMemoryRoute = "in-memory route";
inline constexpr std::string_view kMemoryPurge = "in-memory purge";
inline constexpr std::string_view kEvents = "shared events";
inline constexpr std::string_view kStatistics = "statistics";
inline constexpr std::string_view kDeviceInfo = "device information";
}  // namespace feature

std::vector<SelectorCheck> check_selectors();

/// The first method of `feature` that is missing or changed, or null.
const SelectorCheck* first_problem(std::string_view feature);
inline bool has_feature(std::string_view feature) { return first_problem(feature) == nullptr; }

std::vector<ClassListing> list_private_classes();

/// What the framework says of the machine. Whatever it does not say keeps its default.
struct MachineInfo {
  bool has_engine = true;
  bool is_virtual = false;
  bool has_virtual_engine = false;
  int cores = 0;
  std::string architecture = {};  ///< Such as "h16g".
  std::string os_build = {};
};

MachineInfo read_machine_info();

/// An `_ANEModel` with its client, or an `_ANEInMemoryModel`. Releasing one does not unload it.
class Model {
 public:
  static Model at_folder(const std::string& folder, const std::string& key);

  /// `weights` are by path as MIL spells it. The compiler still reads them from `scratch_folder`.
  static Model in_memory(const Bytes& text, const std::map<std::string, Bytes>& weights);

  bool is_in_memory() const { return !client_; }
  std::string scratch_folder() const;  ///< Of the in-memory route, which deletes it on unloading.
  bool is_compiled() const;            ///< Of the folder route.

  void compile() const;
  void load(bool statistics) const;
  void unload() const;
  void purge() const;
  Property attributes() const;

  /// Blocks, unless the request has a handler. Allocates nothing unless it fails. It reports
  /// `statistics` only if the load asked for them too.
  void evaluate(const Object& request, bool statistics) const;

 private:
  Model(Object client, Object model) : client_(std::move(client)), model_(std::move(model)) {}

  Object client_;
  Object model_;
};

struct SurfaceAtSymbol {
  void* surface;
  std::int64_t symbol;
};

/// The arguments of a request, which many requests can share.
struct RequestArguments {
  RequestArguments(const std::vector<SurfaceAtSymbol>& inputs,
                   const std::vector<SurfaceAtSymbol>& outputs, std::int64_t procedure);

  Object inputs;
  Object input_symbols;
  Object outputs;
  Object output_symbols;
  Object procedure;
};

/// Kept alive by a request's handler block, so its destructor tells when Apple has let go.
class Handler {
 public:
  Handler() = default;
  Handler(const Handler&) = delete;
  Handler& operator=(const Handler&) = delete;
  virtual ~Handler() = default;

  /// `error` is null on success.
  virtual void finished(const DeviceError* error, RunReport report) noexcept = 0;
};

/// A synchronous request, which can be evaluated many times.
Object make_request(const RequestArguments& arguments);

/// An asynchronous request, for one evaluation.
Object make_request(const RequestArguments& arguments, const FencePoint& wait,
                    const FencePoint& signal, std::shared_ptr<Handler> handler, bool statistics);

/// The engine's time for the last evaluation of `request`, or 0. It never throws.
std::uint64_t engine_nanoseconds(void* request);

}  // namespace aneext::backends::ane
