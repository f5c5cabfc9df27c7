// The two routes: _ANEClient with _ANEModel, and _ANEInMemoryModel over them.

#include <filesystem>

#include "control.h"
#include "core/text.hpp"
#include "daemon.hpp"
#include "knobs.hpp"
#include "objects.h"

namespace aneext_double {
namespace {

using namespace aneext::backends::ane;

struct ModelPayload final : Payload, DaemonModel {
  using DaemonModel::DaemonModel;
};

struct DescriptorPayload final : Payload {
  explicit DescriptorPayload(std::string name) : identifier(std::move(name)) {}

  std::string identifier;
};

std::atomic<std::int64_t> calls_to_time{0};
std::atomic<std::int64_t*> call_times{nullptr};

bool has_options(id options) {
  if (options == nil) violation("the options are nil");
  return options != nil;
}

bool names_mil(NSDictionary* options) {
  return has_options(options) &&
         text_of([options objectForKey:ns_string("kANEFModelType")]) == "kANEFModelMIL" &&
         text_of([options objectForKey:ns_string("kANEFNetPlistFilenameKey")]) == "model.mil";
}

int statistics_mask(NSDictionary* options) {
  static const id key = [ns_string("kANEFPerformanceStatsMask") retain];
  const long long mask = [static_cast<NSNumber*>([options objectForKey:key]) longLongValue];
  return has_options(options) && mask >= 1 && mask <= 15 ? static_cast<int>(mask) : 0;
}

void check_qos(unsigned qos) {
  if (qos == 0) violation("real-time quality of service is refused to ordinary processes");
}

Failure evaluate_model(id model, id options, id request, unsigned qos, bool needs_permit) {
  check_qos(qos);
  if (model == nil || request == nil) return Failure::silent();
  if (!request_of(request).has_handler()) pass_synchronous_gate();
  const auto run = [&] {
    const auto& loaded = content_of<ModelPayload>(model);
    return evaluate(loaded.program(), request_of(request), request,
                    (loaded.statistics_mask() & statistics_mask(options)) != 0);
  };
  if (!needs_permit) return run();
  const Permit permit;
  return permit ? run() : Failure::engine(3, "Timeout");
}

Failure refuse_folder() { return Failure::engine(10, "Invalid model"); }

std::size_t hash_of(NSData* data) {
  return std::hash<std::string_view>()({static_cast<const char*>([data bytes]), [data length]});
}

}  // namespace
}  // namespace aneext_double

using namespace aneext_double;

void aneext_double_time_next(int64_t calls, int64_t* nanoseconds) {
  call_times = nanoseconds;
  calls_to_time = calls;
}

@interface _ANEModel : DoubleObject
@end

@implementation _ANEModel
+ (id)modelAtURL:(NSURL*)url key:(id)key {
  if (url == nil || key == nil) return nil;
  return [create<ModelPayload>(self, text_of([url path]), text_of(key)) autorelease];
}
- (id)modelAttributes {
  return to_object(content_of<ModelPayload>(self).attributes());
}
- (std::uint64_t)state {
  return content_of<ModelPayload>(self).state();
}
- (char)queueDepth {
  return content_of<ModelPayload>(self).program() ? 127 : 0;
}
@end

@interface _ANEClient : NSObject
@end

@implementation _ANEClient
+ (id)sharedConnection {
  static const id shared = [self alloc];
  return shared;
}

+ (id)new {
  return nil;
}

- (BOOL)compiledModelExistsFor:(id)model {
  return content_of<ModelPayload>(model).is_cached();
}

- (BOOL)compileModel:(id)model options:(id)options qos:(unsigned)qos error:(NSError**)error {
  check_qos(qos);
  if (knobs().refuse_folder_route.on()) return report(refuse_folder(), error);
  return report(content_of<ModelPayload>(model).compile(names_mil(options)), error);
}

- (BOOL)loadModel:(id)model options:(id)options qos:(unsigned)qos error:(NSError**)error {
  check_qos(qos);
  if (knobs().refuse_folder_route.on()) return report(refuse_folder(), error);
  return report(content_of<ModelPayload>(model).load(names_mil(options), statistics_mask(options)),
                error);
}

- (BOOL)evaluateWithModel:(id)model
                  options:(id)options
                  request:(id)request
                      qos:(unsigned)qos
                    error:(NSError**)error {
  if (calls_to_time.load(std::memory_order_relaxed) > 0) {
    const std::int64_t calls = calls_to_time.exchange(0);
    for (std::int64_t i = 0; i < calls; ++i) {
      const auto start = Clock::now();
      [self evaluateWithModel:model options:options request:request qos:qos error:error];
      call_times.load()[i] = (Clock::now() - start) / std::chrono::nanoseconds(1);
    }
  }
  return report(evaluate_model(model, options, request, qos, true), error);
}

- (BOOL)unloadModel:(id)model options:(id)options qos:(unsigned)qos error:(NSError**)error {
  check_qos(qos);
  has_options(options);
  return report(content_of<ModelPayload>(model).unload(), error);
}

- (void)purgeCompiledModel:(id)model {
  content_of<ModelPayload>(model).purge();
}
@end

@interface _ANEInMemoryModelDescriptor : DoubleObject
@end

@implementation _ANEInMemoryModelDescriptor
+ (id)modelWithMILText:(id)text weights:(NSDictionary*)weights optionsPlist:(id)options {
  if (![text isKindOfClass:[NSData class]] || weights == nil) return nil;
  std::size_t weights_hash = 0;
  NSArray* paths = [weights allKeys];
  for (unsigned long i = 0; i < [paths count]; ++i) {
    NSDictionary* file = [weights objectForKey:[paths objectAtIndex:i]];
    NSData* data = [file objectForKey:ns_string("data")];
    if (data == nil) return nil;
    weights_hash += hash_of(data);
  }
  const std::string name = aneext::cat(hash_of(text), "_", weights_hash, "_", hash_of(options));
  return [create<DescriptorPayload>(self, name) autorelease];
}
@end

@interface _ANEInMemoryModel : DoubleObject
@end

@implementation _ANEInMemoryModel
+ (id)inMemoryModelWithDescriptor:(id)descriptor {
  if (descriptor == nil) return nil;
  const std::string& name = content_of<DescriptorPayload>(descriptor).identifier;
  return [create<ModelPayload>(self, temporary_folder() + "/" + name, name) autorelease];
}

- (id)hexStringIdentifier {
  const std::string& folder = content_of<ModelPayload>(self).folder();
  return ns_string(folder.substr(folder.rfind('/') + 1));
}

- (id)modelAttributes {
  return to_object(content_of<ModelPayload>(self).attributes());
}

- (BOOL)compileWithQoS:(unsigned)qos options:(id)options error:(NSError**)error {
  check_qos(qos);
  return report(content_of<ModelPayload>(self).compile(has_options(options)), error);
}

- (BOOL)loadWithQoS:(unsigned)qos options:(id)options error:(NSError**)error {
  check_qos(qos);
  return report(content_of<ModelPayload>(self).load(has_options(options), statistics_mask(options)),
                error);
}

- (BOOL)evaluateWithQoS:(unsigned)qos
                options:(id)options
                request:(id)request
                  error:(NSError**)error {
  return report(evaluate_model(self, options, request, qos, false), error);
}

- (BOOL)unloadWithQoS:(unsigned)qos error:(NSError**)error {
  check_qos(qos);
  std::error_code ignored;
  std::filesystem::remove_all(content_of<ModelPayload>(self).folder(), ignored);
  return report(content_of<ModelPayload>(self).unload(), error);
}

- (void)purgeCompiledModel {
  content_of<ModelPayload>(self).purge();
}
@end
