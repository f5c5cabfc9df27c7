#include "aneext/program.hpp"

#include "backends/convert.hpp"
#include "mil/saved_program.hpp"
#include "runtime/lease.hpp"
#include "runtime/names.hpp"
#include "runtime/profile.hpp"
#include "runtime/program_state.hpp"
#include "runtime/request_builder.hpp"

namespace aneext {
namespace {

runtime::Lease lease_for_tensors(runtime::ProgramState& program, const Tensors& tensors) {
  for (const auto& given : tensors) runtime::require_name(program.inputs, given.first, "input");
  std::vector<runtime::ArrayRef> arrays;
  for (const TensorSpec& input : program.inputs) {
    const auto given = tensors.find(input.name);
    if (given == tensors.end()) runtime::fail_missing_input(program.inputs, input.name);
    arrays.push_back(runtime::array_of(given->second.view()));
  }
  return {program, arrays, true};
}

}  // namespace

const std::vector<TensorSpec>& Program::inputs() const { return impl_->inputs; }
const std::vector<TensorSpec>& Program::outputs() const { return impl_->outputs; }
Device Program::device() const { return impl_->device(); }
std::vector<Segment> Program::placement() const { return impl_->placement(); }
Stats Program::stats() const { return impl_->stats(); }

Tensors Program::run(const Tensors& inputs) const {
  const runtime::Lease lease = lease_for_tensors(*impl_, inputs);
  runtime::RequestState& request = *lease.request();
  request.run();
  Tensors results;
  for (std::size_t i = 0; i < request.outputs.size(); ++i) {
    const runtime::ArrayRef output = request.result(i);
    const Tensor result(Shape(output.shape.begin(), output.shape.end()), request.result_dtypes[i],
                        Device::Cpu);
    backends::Conversion(output.shape, output.dtype, output.strides, result.dtype(),
                         result.strides())
        .run(output.data, result.data());
    results.emplace(request.outputs[i].name, result);
  }
  return results;
}

Request Program::request(const RequestOptions& options) const {
  Request request(runtime::build_request(impl_->specialized_for(options.bind), options));
  {
    const runtime::BriefLock lock;
    impl_->core->requests.insert(request.impl().get());
  }
  return request;
}

Program Program::specialize(const Shapes& shapes) const {
  return Program(impl_->specialize(shapes));
}

void Program::set_parameters(const Tensors& values) const {
  runtime::NamedArrays arrays;
  for (const auto& [name, tensor] : values) {
    arrays.emplace_back(name, runtime::array_of(tensor.view()));
  }
  impl_->set_parameters(arrays);
}

void Program::warm_up() const {
  for (std::shared_ptr<runtime::SpecializedProgram>& specialized :
       impl_->specializations_to_warm()) {
    const runtime::Lease lease(std::move(specialized));
    try {
      runtime::warm_up_unguarded(lease);
    } catch (const InputError&) {
      // Zeros are our choice, not the caller's: a program that refuses them is warm up to there.
      continue;
    }
  }
}

void Program::warm_up(const Tensors& inputs) const {
  runtime::warm_up(lease_for_tensors(*impl_, inputs));
}

std::vector<ProfileEntry> Program::profile(const Tensors& inputs) const {
  return runtime::profile(lease_for_tensors(*impl_, inputs));
}

void Program::save(const std::string& folder) const { mil::save(impl_->snapshot(), folder); }

bool Program::ready(std::optional<Seconds> timeout) const { return impl_->ready(timeout); }

void Program::close() const { impl_->close(); }

}  // namespace aneext
