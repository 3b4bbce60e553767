// Function attributes and launches.

#include "tools/sim/driver/queue.h"
#include "tools/sim/driver/work.h"

using namespace tecc::sim;

namespace {

// Registers go to whole warps, in units of 8 per thread, from four equal files.
int most_threads(const Function& function) {
  int most = kMostThreads;
  if (function.registers > 0) {
    const auto per_warp = static_cast<int>(round_up(function.registers, 8)) * kLanes;
    most = std::min(most, kMostRegisters / 4 / per_warp * 4 * kLanes);
  }
  return most;
}

int attribute_of(const Function& function, CUfunction_attribute attribute) {
  const auto bound = static_cast<int>(function.program.max_threads);
  switch (attribute) {
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
      return std::min(most_threads(function), bound > 0 ? bound : kMostThreads);
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
      return static_cast<int>(function.program.static_shared_bytes);
    case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
      return static_cast<int>(function.dynamic_shared_limit);
    case CU_FUNC_ATTRIBUTE_NUM_REGS: return function.registers;
    case CU_FUNC_ATTRIBUTE_PTX_VERSION: return function.module->ptx_target;
    case CU_FUNC_ATTRIBUTE_BINARY_VERSION: return function.module->architecture;
    default:
      throw Error(CUDA_ERROR_INVALID_VALUE, text("attribute ", attribute, " is not simulated"));
  }
}

void check_launch(const Function& function, const Launch& launch) {
  const Program& program = function.program;
  const auto require_that = [&](bool holds, const auto&... reason) {
    require(holds, CUDA_ERROR_INVALID_VALUE, "kernel ", program.name, ": ", reason...);
  };
  for (size_t axis = 0; axis < 3; ++axis) {
    require_that(launch.grid[axis] > 0 && launch.grid[axis] <= kLargestGrid[axis], "grid ",
                 "xyz"[axis], " is ", launch.grid[axis], ", not 1 to ", kLargestGrid[axis]);
    require_that(launch.block[axis] > 0 && launch.block[axis] <= kLargestBlock[axis], "block ",
                 "xyz"[axis], " is ", launch.block[axis], ", not 1 to ", kLargestBlock[axis]);
  }
  const uint32_t threads = launch.block[0] * launch.block[1] * launch.block[2];
  const uint32_t bound = program.max_threads > 0 ? program.max_threads : kMostThreads;
  require_that(threads <= bound, "a block has ", threads, " threads, and at most ", bound,
               " are allowed");
  require_that(program.required_block[0] == 0 || program.required_block == launch.block,
               "the block differs from .reqntid");
  require_that(launch.dynamic_shared_bytes <= function.dynamic_shared_limit,
               launch.dynamic_shared_bytes, " bytes of dynamic shared memory exceed its limit of ",
               function.dynamic_shared_limit, ", which cuFuncSetAttribute raises");
  require_that(program.parameter_bytes <= kMostParameterBytes, "the parameters exceed 4 KB");
  require(threads <= most_threads(function), CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "kernel ",
          program.name, ": ", threads, " threads of ", function.registers,
          " registers do not fit a multiprocessor");
}

std::vector<std::byte> collect_parameters(const Program& program, void* const* values,
                                          void* const* extra) {
  std::vector<std::byte> bytes(program.parameter_bytes);
  if (bytes.empty()) return bytes;
  require((values == nullptr) != (extra == nullptr), CUDA_ERROR_INVALID_VALUE,
          "give either kernelParams or extra");
  if (values != nullptr) {
    for (const Extent& parameter : program.parameters) {
      require(*values != nullptr, CUDA_ERROR_INVALID_VALUE, "kernel ", program.name,
              ": a pointer to a parameter is null");
      std::memcpy(&bytes[parameter.offset], *values++, parameter.bytes);
    }
    return bytes;
  }
  const void* buffer = nullptr;
  size_t size = 0;
  for (; *extra != CU_LAUNCH_PARAM_END; extra += 2) {
    if (*extra == CU_LAUNCH_PARAM_BUFFER_POINTER) buffer = extra[1];
    if (*extra == CU_LAUNCH_PARAM_BUFFER_SIZE) size = read_as<size_t>(extra[1]);
  }
  require(buffer != nullptr && size >= bytes.size(), CUDA_ERROR_INVALID_VALUE, "kernel ",
          program.name, " needs ", bytes.size(), " bytes of parameters");
  std::memcpy(bytes.data(), buffer, bytes.size());
  return bytes;
}

void run(const Launch& launch, bool from_graph) {
  LaunchResult outcome;
  const auto record = [&] {
    journal::record_launch(launch, outcome.counters, from_graph);
    for (const auto& [space, message] : outcome.uninitialised_reads) {
      journal::record_warning("uninitialised_read",
                              text("kernel ", launch.program->name, ", ", message),
                              text(launch.program->name, ' ', static_cast<int>(space)));
    }
  };
  try {
    execute(driver().machine, launch, outcome);
  } catch (const Fault&) {
    record();
    throw;
  }
  record();
}

bool is_programmatic(const CUlaunchConfig& config) {
  bool allowed = false;
  for (const CUlaunchAttribute& attribute : std::span(config.attrs, config.numAttrs)) {
    require(attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            CUDA_ERROR_INVALID_VALUE, "attribute ", attribute.id, " is not simulated");
    allowed = attribute.value.programmaticStreamSerializationAllowed != 0;
  }
  return allowed;
}

void launch_on_stream(const CUlaunchConfig& config, CUfunction handle, void** values,
                      void** extra) {
  NodeWork work =
      kernel_work({handle, config.gridDimX, config.gridDimY, config.gridDimZ, config.blockDimX,
                   config.blockDimY, config.blockDimZ, config.sharedMemBytes, values, extra});
  const std::shared_ptr<Stream> stream = find_stream(config.hStream);
  const bool overlaps = is_programmatic(config) && (stream->capture || !stream->pending.empty());
  const Serials serials = {++driver().launches, overlaps ? stream->last_kernel : 0};
  enqueue(stream, std::bind_front(std::move(work), serials));
  stream->last_kernel = serials.own;
}

}  // namespace

NodeWork tecc::sim::kernel_work(const CUDA_KERNEL_NODE_PARAMS& parameters) {
  const std::shared_ptr<Function>& function = driver().functions.at(parameters.func);
  require(function->context == &current_context(), CUDA_ERROR_INVALID_HANDLE,
          "the function belongs to another device's context");
  Launch launch = {
      &function->program,
      function->context->device,
      {parameters.gridDimX, parameters.gridDimY, parameters.gridDimZ},
      {parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ},
      parameters.sharedMemBytes,
      collect_parameters(function->program, parameters.kernelParams, parameters.extra)};
  check_launch(*function, launch);
  return [launch = std::move(launch), owner = std::weak_ptr(function)](Serials serials,
                                                                       bool from_graph) mutable {
    if (owner.expired()) {
      throw Fault(FaultKind::kOutOfBounds, "a graph runs a kernel whose module was unloaded");
    }
    launch.serial = serials.own;
    launch.overlapped = serials.overlapped;
    run(launch, from_graph);
  };
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  return call(__func__, Needs::kContext,
              [&] { result(value) = attribute_of(*driver().functions.at(function), attribute); });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute, int value) {
  return call(__func__, Needs::kContext, [&] {
    Function& function = *driver().functions.at(handle);
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT) return;
    require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_INVALID_VALUE,
            "attribute ", attribute, " cannot be set");
    const Profile& profile = *function.context->profile;
    const int64_t total = int64_t{value} + function.program.static_shared_bytes;
    require(value >= 0 && total <= int64_t{1024} * profile.shared_kib_per_block,
            CUDA_ERROR_INVALID_VALUE, "kernel ", function.program.name, " asks for ", total,
            " bytes of shared memory, and ", profile.name, " has ", profile.shared_kib_per_block,
            " KB");
    function.dynamic_shared_limit = value;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned int grid_x, unsigned int grid_y,
                        unsigned int grid_z, unsigned int block_x, unsigned int block_y,
                        unsigned int block_z, unsigned int shared_bytes, CUstream stream,
                        void** values, void** extra) {
  return call(__func__, Needs::kContext, [&] {
    launch_on_stream({grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream},
                     function, values, extra);
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** values,
                          void** extra) {
  return call(__func__, Needs::kContext, [&] {
    require(config != nullptr, CUDA_ERROR_INVALID_VALUE, "the configuration is null");
    launch_on_stream(*config, function, values, extra);
  });
}
