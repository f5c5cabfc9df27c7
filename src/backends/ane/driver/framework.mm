// Every private selector that aneext uses is in this file.

#include "backends/ane/driver/framework.hpp"

#include "backends/ane/driver/method.h"
#include "core/text.hpp"

namespace aneext::backends::ane {
namespace {

using namespace feature;

constexpr unsigned kDefaultQos = 21;

// clang-format off
struct PrivateMethods {
  std::vector<const MethodInfo*> all;

  Method<id, __IOSurface*> wrap_surface{all, kRequests, "+_ANEIOSurfaceObject",
      @selector(objectWithIOSurface:), "@@:^{__IOSurface=}"};
  Method<id, id, id, id, id, id, id, id, id, id> request{all, kRequests, "+_ANERequest",
      @selector(requestWithInputs:inputIndices:outputs:outputIndices:weightsBuffer:perfStats:
                procedureIndex:sharedEvents:transactionHandle:), "@@:@@@@@@@@@"};
  Method<void, CompletionBlock> set_handler{all, kRequests, "-_ANERequest",
      @selector(setCompletionHandler:), "v@:@?"};

  Method<id> client{all, kFolderRoute, "+_ANEClient", @selector(sharedConnection), "@@:"};
  Method<id, id, id> model{all, kFolderRoute, "+_ANEModel", @selector(modelAtURL:key:), "@@:@@"};
  Method<id> attributes{all, kFolderRoute, "-_ANEModel", @selector(modelAttributes), "@@:"};
  Method<BOOL, id> is_compiled{all, kFolderRoute, "-_ANEClient",
      @selector(compiledModelExistsFor:), "B@:@"};
  Method<BOOL, id, id, unsigned, NSError**> compile{all, kFolderRoute, "-_ANEClient",
      @selector(compileModel:options:qos:error:), "B@:@@I^@"};
  Method<BOOL, id, id, unsigned, NSError**> load{all, kFolderRoute, "-_ANEClient",
      @selector(loadModel:options:qos:error:), "B@:@@I^@"};
  Method<BOOL, id, id, id, unsigned, NSError**> evaluate{all, kFolderRoute, "-_ANEClient",
      @selector(evaluateWithModel:options:request:qos:error:), "B@:@@@I^@"};
  Method<BOOL, id, id, unsigned, NSError**> unload{all, kFolderRoute, "-_ANEClient",
      @selector(unloadModel:options:qos:error:), "B@:@@I^@"};
  Method<void, id> purge{all, kFolderRoute, "-_ANEClient", @selector(purgeCompiledModel:), "v@:@"};

  Method<id, id, id, id> descriptor{all, kMemoryRoute, "+_ANEInMemoryModelDescriptor",
      @selector(modelWithMILText:weights:optionsPlist:), "@@:@@@"};
  Method<id, id> memory_model{all, kMemoryRoute, "+_ANEInMemoryModel",
      @selector(inMemoryModelWithDescriptor:), "@@:@"};
  Method<id> identifier{all, kMemoryRoute, "-_ANEInMemoryModel",
      @selector(hexStringIdentifier), "@@:"};
  Method<id> memory_attributes{all, kMemoryRoute, "-_ANEInMemoryModel",
      @selector(modelAttributes), "@@:"};
  Method<BOOL, unsigned, id, NSError**> memory_compile{all, kMemoryRoute, "-_ANEInMemoryModel",
      @selector(compileWithQoS:options:error:), "B@:I@^@"};
  Method<BOOL, unsigned, id, NSError**> memory_load{all, kMemoryRoute, "-_ANEInMemoryModel",
      @selector(loadWithQoS:options:error:), "B@:I@^@"};
  Method<BOOL, unsigned, id, id, NSError**> memory_evaluate{all, kMemoryRoute,
      "-_ANEInMemoryModel", @selector(evaluateWithQoS:options:request:error:), "B@:I@@^@"};
  Method<BOOL, unsigned, NSError**> memory_unload{all, kMemoryRoute, "-_ANEInMemoryModel",
      @selector(unloadWithQoS:error:), "B@:I^@"};
  Method<void> memory_purge{all, kMemoryPurge, "-_ANEInMemoryModel",
      @selector(purgeCompiledModel), "v@:"};

  Method<id, std::uint64_t, id, std::uint64_t> wait_event{all, kEvents, "+_ANESharedWaitEvent",
      @selector(waitEventWithValue:sharedEvent:eventType:), "@@:Q@Q"};
  Method<id, std::uint64_t, unsigned, std::int64_t, id> signal_event{all, kEvents,
      "+_ANESharedSignalEvent", @selector(signalEventWithValue:symbolIndex:eventType:sharedEvent:),
      "@@:QIq@"};
  Method<id, id, id> events{all, kEvents, "+_ANESharedEvents",
      @selector(sharedEventsWithSignalEvents:waitEvents:), "@@:@@"};

  Method<id> statistics{all, kStatistics, "-_ANERequest", @selector(perfStats), "@@:"};
  Method<std::uint64_t> engine_time{all, kStatistics, "-_ANEPerformanceStats",
      @selector(hwExecutionTime), "Q@:"};

  Method<BOOL> has_engine{all, kDeviceInfo, "+_ANEDeviceInfo", @selector(hasANE), "B@:"};
  Method<BOOL> is_virtual{all, kDeviceInfo, "+_ANEDeviceInfo", @selector(isVirtualMachine), "B@:"};
  Method<unsigned> cores{all, kDeviceInfo, "+_ANEDeviceInfo", @selector(numANECores), "I@:"};
  Method<id> architecture{all, kDeviceInfo, "+_ANEDeviceInfo",
      @selector(aneArchitectureType), "@@:"};
  Method<id> os_build{all, kDeviceInfo, "+_ANEDeviceInfo", @selector(buildVersion), "@@:"};
  Method<id> virtual_client{all, kDeviceInfo, "+_ANEVirtualClient",
      @selector(sharedConnection), "@@:"};
};
// clang-format on

// Both are never destroyed, because Apple's threads outlive our statics.
const PrivateMethods& methods() {
  static const auto* table = new PrivateMethods;
  return *table;
}

struct OptionSets {
  Object none{ns_dictionary({})};
  Object compile{ns_dictionary({{"kANEFModelType", ns_string("kANEFModelMIL")},
                                {"kANEFNetPlistFilenameKey", ns_string("model.mil")}})};
  Object statistics{ns_dictionary({{"kANEFPerformanceStatsMask", ns_number(1)}})};
};

const OptionSets& options() {
  static const auto* sets = new OptionSets;
  return *sets;
}

/// For the methods that return NO and, sometimes, an error.
template <class Call>
void call_checked(std::string_view action, const Call& call) {
  guarded(action, [&] {
    NSError* error = nil;
    if (!call(&error)) throw to_device_error(action, error);
  });
}

id required(id object, std::string_view what) {
  if (object == nil) fail<DeviceError>("Apple's framework gave no ", what);
  return object;
}

id ns_data(const Bytes& bytes) { return [NSData dataWithBytes:bytes.data() length:bytes.size()]; }

void wrap_surfaces(const std::vector<SurfaceAtSymbol>& ports, Object& surfaces, Object& symbols) {
  std::vector<id> wrappers;
  std::vector<id> numbers;
  for (const SurfaceAtSymbol& port : ports) {
    wrappers.push_back(required(methods().wrap_surface(static_cast<__IOSurface*>(port.surface)),
                                "wrapper for a surface"));
    numbers.push_back(ns_number(port.symbol));
  }
  surfaces = Object(ns_array(wrappers));
  symbols = Object(ns_array(numbers));
}

id new_request(const RequestArguments& arguments, id events) {
  return required(methods().request(as_id(arguments.inputs), as_id(arguments.input_symbols),
                                    as_id(arguments.outputs), as_id(arguments.output_symbols), nil,
                                    nil, as_id(arguments.procedure), events, nil),
                  "request");
}

id shared_events(const FencePoint& wait, const FencePoint& signal) {
  if (!wait.fence && !signal.fence) return nil;
  std::vector<id> waits;
  std::vector<id> signals;
  if (wait.fence) {
    const id event = static_cast<id>(wait.fence->shared_event());
    waits.push_back(required(methods().wait_event(wait.value, event, 0), "wait event"));
  }
  if (signal.fence) {
    const id event = static_cast<id>(signal.fence->shared_event());
    signals.push_back(required(methods().signal_event(signal.value, 0, 0, event), "signal event"));
  }
  return required(methods().events(ns_array(signals), ns_array(waits)), "shared events");
}

void report_completion(Handler& handler, void* timed_request, BOOL succeeded, NSError* error) {
  if (succeeded) {
    handler.finished(nullptr, {timed_request != nullptr ? engine_nanoseconds(timed_request) : 0});
    return;
  }
  const AutoreleasePool pool;
  const DeviceError failure = to_device_error("evaluate", error);
  handler.finished(&failure, {});
}

}  // namespace

std::vector<SelectorCheck> check_selectors() {
  std::vector<SelectorCheck> checks;
  for (const MethodInfo* method : methods().all) checks.push_back(method->check());
  return checks;
}

const SelectorCheck* first_problem(std::string_view feature) {
  for (const MethodInfo* method : methods().all) {
    if (method->check().feature == feature && !method->check().ok) return &method->check();
  }
  return nullptr;
}

MachineInfo read_machine_info() {
  return guarded("describe the machine", [] {
    const PrivateMethods& m = methods();
    MachineInfo info;
    if (m.has_engine.check().ok) info.has_engine = m.has_engine();
    if (m.is_virtual.check().ok) info.is_virtual = m.is_virtual();
    if (info.is_virtual && m.virtual_client.check().ok) {
      info.has_virtual_engine = m.virtual_client() != nil;
    }
    if (m.cores.check().ok) info.cores = static_cast<int>(m.cores());
    if (m.architecture.check().ok) info.architecture = text_of(m.architecture());
    if (m.os_build.check().ok) info.os_build = text_of(m.os_build());
    return info;
  });
}

Model Model::at_folder(const std::string& folder, const std::string& key) {
  return guarded("make a model", [&] {
    const id url = [NSURL fileURLWithPath:ns_string(folder) isDirectory:YES];
    return Model(Object(required(methods().client(), "connection to its daemon")),
                 Object(required(methods().model(url, ns_string(key)), "model")));
  });
}

Model Model::in_memory(const Bytes& text, const std::map<std::string, Bytes>& weights) {
  return guarded("make an in-memory model", [&] {
    std::vector<DictionaryEntry> files;
    files.reserve(weights.size());
    for (const auto& [path, data] : weights) {
      files.push_back({path, ns_dictionary({{"offset", ns_number(0)}, {"data", ns_data(data)}})});
    }
    const id descriptor =
        required(methods().descriptor(ns_data(text), ns_dictionary(files), nil), "descriptor");
    return Model({}, Object(required(methods().memory_model(descriptor), "in-memory model")));
  });
}

std::string Model::scratch_folder() const {
  const std::string name =
      guarded("name a model", [&] { return text_of(methods().identifier.on(as_id(model_))); });
  if (name.empty() || name.find_first_of("/.") != std::string::npos) {
    fail<DeviceError>("Apple's framework gave the model the unexpected identifier ", quote(name));
  }
  return cat(temporary_folder(), "/", name);
}

bool Model::is_compiled() const {
  return guarded("search its cache",
                 [&] { return methods().is_compiled.on(as_id(client_), as_id(model_)) != NO; });
}

void Model::compile() const {
  call_checked("compile", [&](NSError** error) {
    return is_in_memory() ? methods().memory_compile.on(as_id(model_), kDefaultQos,
                                                        as_id(options().none), error)
                          : methods().compile.on(as_id(client_), as_id(model_),
                                                 as_id(options().compile), kDefaultQos, error);
  });
}

void Model::load(bool statistics) const {
  call_checked("load", [&](NSError** error) {
    const id chosen = as_id(statistics ? options().statistics : options().none);
    return is_in_memory()
               ? methods().memory_load.on(as_id(model_), kDefaultQos, chosen, error)
               : methods().load.on(as_id(client_), as_id(model_), chosen, kDefaultQos, error);
  });
}

void Model::unload() const {
  call_checked("unload", [&](NSError** error) {
    return is_in_memory() ? methods().memory_unload.on(as_id(model_), kDefaultQos, error)
                          : methods().unload.on(as_id(client_), as_id(model_),
                                                as_id(options().none), kDefaultQos, error);
  });
}

void Model::purge() const {
  guarded("purge its cache", [&] {
    if (!is_in_memory()) {
      methods().purge.on(as_id(client_), as_id(model_));
    } else if (has_feature(kMemoryPurge)) {
      methods().memory_purge.on(as_id(model_));
    }
  });
}

Property Model::attributes() const {
  return guarded("describe a model", [&] {
    const auto& method = is_in_memory() ? methods().memory_attributes : methods().attributes;
    return to_property(method.on(as_id(model_)));
  });
}

void Model::evaluate(const Object& request, bool statistics) const {
  call_checked("evaluate", [&](NSError** error) {
    const id chosen = as_id(statistics ? options().statistics : options().none);
    return is_in_memory() ? methods().memory_evaluate.on(as_id(model_), kDefaultQos, chosen,
                                                         as_id(request), error)
                          : methods().evaluate.on(as_id(client_), as_id(model_), chosen,
                                                  as_id(request), kDefaultQos, error);
  });
}

RequestArguments::RequestArguments(const std::vector<SurfaceAtSymbol>& input_ports,
                                   const std::vector<SurfaceAtSymbol>& output_ports,
                                   std::int64_t procedure_id) {
  guarded("wrap surfaces", [&] {
    wrap_surfaces(input_ports, inputs, input_symbols);
    wrap_surfaces(output_ports, outputs, output_symbols);
    procedure = Object(ns_number(procedure_id));
  });
}

Object make_request(const RequestArguments& arguments) {
  return guarded("make a request", [&] { return Object(new_request(arguments, nil)); });
}

Object make_request(const RequestArguments& arguments, const FencePoint& wait,
                    const FencePoint& signal, std::shared_ptr<Handler> handler, bool statistics) {
  return guarded("make a request", [&] {
    const id request = new_request(arguments, shared_events(wait, signal));
    // A block that retained its own request would leak. Apple holds it while the block runs.
    void* const timed_request = statistics ? request : nullptr;
    const std::shared_ptr<Handler> guard = std::move(handler);
    methods().set_handler.on(request, ^(BOOL succeeded, NSError* error) {
      report_completion(*guard, timed_request, succeeded, error);
    });
    return Object(request);
  });
}

std::uint64_t engine_nanoseconds(void* request) {
  const AutoreleasePool pool;
  @try {
    const id statistics = methods().statistics.on(static_cast<id>(request));
    return statistics != nil ? methods().engine_time.on(statistics) : 0;
  } @catch (NSException*) {
    return 0;
  }
}

}  // namespace aneext::backends::ane
