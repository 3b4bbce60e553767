// Allocation, copies and fills.

#include "tools/sim/driver/queue.h"
#include "tools/sim/driver/work.h"

using namespace tecc::sim;

namespace {

using Kind = Allocation::Kind;

Memory& memory() {
  return driver().machine.memory;
}
CUdeviceptr address_of(const void* host) {
  return reinterpret_cast<CUdeviceptr>(host);
}

void require_range(CUdeviceptr address, size_t bytes) {
  const Allocation* allocation = memory().find(address);
  if (allocation != nullptr && allocation->contains(address, bytes)) return;
  throw Error(CUDA_ERROR_INVALID_VALUE,
              text(bytes, " bytes do not fit at ", memory().describe(address)));
}

// One end of a copy. Memory that the driver knows is looked up again when the copy runs, since a
// graph may outlive it. The copy is bound to the allocation, and not only to its address.
class End {
 public:
  static End on_device(CUdeviceptr address, size_t bytes) {
    require_range(address, bytes);
    return {address, nullptr, memory().find(address)->id};
  }

  static End on_host(const void* host, size_t bytes) {
    require(host != nullptr, CUDA_ERROR_INVALID_VALUE, "the host pointer is null");
    const Allocation* known = memory().find(address_of(host));
    require(known == nullptr || known->is_on_host(), CUDA_ERROR_INVALID_VALUE,
            "the host pointer is a device pointer");
    if (known != nullptr) return on_device(address_of(host), bytes);
    return {0, static_cast<std::byte*>(const_cast<void*>(host)), 0};
  }

  static End anywhere(CUdeviceptr address, size_t bytes) {
    if (memory().find(address) != nullptr) return on_device(address, bytes);
    return on_host(reinterpret_cast<const void*>(address), bytes);
  }

  bool is_pageable() const { return pageable_ != nullptr; }
  bool is_on_host() const { return is_pageable() || memory().find(address_)->is_on_host(); }

  std::byte* data() const {
    if (is_pageable()) return pageable_;
    const Allocation* allocation = memory().find(address_);
    if (allocation != nullptr && allocation->id == id_) return allocation->host_at(address_);
    throw Fault(FaultKind::kOutOfBounds,
                "a queued copy or fill uses " + memory().describe(address_) +
                    (allocation != nullptr ? ", which was freed and allocated again" : ""));
  }

 private:
  End(CUdeviceptr address, std::byte* pageable, uint64_t id)
      : address_(address), pageable_(pageable), id_(id) {}

  CUdeviceptr address_;
  std::byte* pageable_;
  uint64_t id_;
};

void copy_async(End target, End source, size_t bytes, const std::shared_ptr<Stream>& stream) {
  if (source.is_pageable() && !stream->capture) {
    // Pageable memory is staged before the call returns.
    enqueue(stream, [target, staged = std::vector(source.data(), source.data() + bytes)](bool) {
      std::memcpy(target.data(), staged.data(), staged.size());
    });
    return;
  }
  enqueue(stream, [=](bool) { std::memmove(target.data(), source.data(), bytes); });
}

// A "synchronous" copy returns before the data lands if it comes from pageable or device memory
// and goes to the device.
void copy_now(End target, End source, size_t bytes) {
  const std::shared_ptr<Stream> stream = find_stream(nullptr);
  require_no_capture(*stream->context);
  if (source.is_pageable()) wait_for_stream(stream);
  copy_async(target, source, bytes, stream);
  if (target.is_on_host() || (source.is_on_host() && !source.is_pageable())) {
    wait_for_stream(stream);
  }
}

// `stream` is empty for the synchronous form.
template <auto kTarget, auto kSource, typename Target, typename Source>
CUresult copy(const char* name, Target target, Source source, size_t bytes,
              std::optional<CUstream> stream) {
  return call(name, Needs::kContext, [&] {
    if (bytes == 0) return;
    if (stream) {
      copy_async(kTarget(target, bytes), kSource(source, bytes), bytes, find_stream(*stream));
    } else {
      copy_now(kTarget(target, bytes), kSource(source, bytes), bytes);
    }
  });
}

template <typename T>
CUresult fill(const char* name, CUdeviceptr address, T value, size_t count, CUstream stream) {
  return call(name, Needs::kContext, [&] {
    if (count == 0) return;
    require(address % sizeof(T) == 0, CUDA_ERROR_INVALID_VALUE, "the address is misaligned");
    enqueue(find_stream(stream),
            [target = End::on_device(address, count * sizeof(T)), value, count](bool) {
              std::fill_n(reinterpret_cast<T*>(target.data()), count, value);
            });
  });
}

Allocation& allocate(Kind kind, size_t bytes) {
  Context& context = current_context();
  require_no_capture(context);
  require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "the size is 0");
  const uint64_t on_device = kind == Kind::kDevice ? bytes : 0;
  if (on_device > context.memory_bytes - context.allocated_bytes) {
    throw Error(CUDA_ERROR_OUT_OF_MEMORY);
  }
  Allocation& allocation = memory().allocate(kind, context.device, bytes);
  context.allocated_bytes += on_device;
  return allocation;
}

void release(Kind kind, CUdeviceptr address, CUresult if_unknown = CUDA_ERROR_INVALID_VALUE) {
  if (address == 0) return;
  require_no_capture(current_context());
  const Allocation* allocation = memory().find(address);
  if (allocation == nullptr || allocation->address != address || allocation->kind != kind) {
    throw Error(if_unknown, "this call cannot free " + memory().describe(address));
  }
  Context& owner = driver().contexts[allocation->device];
  if (kind == Kind::kDevice) owner.allocated_bytes -= allocation->bytes;
  if (kind == Kind::kDevice && driver().recycles_memory) return memory().recycle(address);
  drain(owner);
  memory().release(address);
}

End end_of(CUmemorytype type, const void* host, CUdeviceptr device, size_t bytes) {
  if (type == CU_MEMORYTYPE_HOST) return End::on_host(host, bytes);
  if (type == CU_MEMORYTYPE_UNIFIED) return End::anywhere(device, bytes);
  require(type == CU_MEMORYTYPE_DEVICE, CUDA_ERROR_INVALID_VALUE, "arrays are not simulated");
  return End::on_device(device, bytes);
}

}  // namespace

NodeWork tecc::sim::copy_work(const CUDA_MEMCPY3D& copy) {
  const size_t bytes = copy.WidthInBytes;
  const size_t offsets =
      copy.srcXInBytes | copy.srcY | copy.srcZ | copy.dstXInBytes | copy.dstY | copy.dstZ;
  require(bytes > 0 && copy.Height == 1 && copy.Depth == 1 && offsets == 0,
          CUDA_ERROR_INVALID_VALUE, "only the copy of one row, with no offsets, is simulated");
  const End target = end_of(copy.dstMemoryType, copy.dstHost, copy.dstDevice, bytes);
  const End source = end_of(copy.srcMemoryType, copy.srcHost, copy.srcDevice, bytes);
  return [=](Serials, bool) { std::memmove(target.data(), source.data(), bytes); };
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return call(__func__, Needs::kContext, [&] {
    CUdeviceptr& answer = result(address);
    answer = allocate(Kind::kDevice, bytes).address;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return release_call(__func__, Needs::kContext, [&] { release(Kind::kDevice, address); });
}

CUresult cuMemHostAlloc(void** host, size_t bytes, unsigned int /*flags*/) {
  return call(__func__, Needs::kContext, [&] {
    void*& answer = result(host);
    answer = allocate(Kind::kPinned, bytes).host;
  });
}

CUresult cuMemAllocHost(void** host, size_t bytes) {
  return call(__func__, Needs::kContext, [&] {
    void*& answer = result(host);
    answer = allocate(Kind::kPinned, bytes).host;
  });
}

CUresult cuMemFreeHost(void* host) {
  return release_call(__func__, Needs::kContext, [&] { release(Kind::kPinned, address_of(host)); });
}

CUresult cuMemHostRegister(void* host, size_t bytes, unsigned int /*flags*/) {
  return call(__func__, Needs::kContext, [&] {
    require(host != nullptr && bytes > 0, CUDA_ERROR_INVALID_VALUE, "the range is empty");
    const auto next = memory().allocations().lower_bound(address_of(host));
    const bool overlaps =
        memory().find(address_of(host)) != nullptr ||
        (next != memory().allocations().end() && next->first < address_of(host) + bytes);
    require(!overlaps, CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED, "the range is already known");
    memory().register_host(host, bytes, current_context().device);
  });
}

CUresult cuMemHostUnregister(void* host) {
  return release_call(__func__, Needs::kContext, [&] {
    release(Kind::kRegistered, address_of(host), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned int /*flags*/) {
  return call(__func__, Needs::kContext, [&] {
    require(!End::on_host(host, 1).is_pageable(), CUDA_ERROR_INVALID_VALUE,
            "the memory is not pinned");
    result(address) = address_of(host);
  });
}

CUresult cuMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, Needs::kContext, [&] {
    result(total) = current_context().memory_bytes;
    result(free) = *total - current_context().allocated_bytes;
  });
}

CUresult cuMemGetAddressRange(CUdeviceptr* base, size_t* bytes, CUdeviceptr address) {
  return call(__func__, Needs::kContext, [&] {
    const Allocation* allocation = memory().find(address);
    if (allocation == nullptr) throw Error(CUDA_ERROR_NOT_FOUND);
    if (base != nullptr) *base = allocation->address;
    if (bytes != nullptr) *bytes = allocation->bytes;
  });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr address) {
  return call(__func__, Needs::kInit, [&] {
    void* answer = &result(static_cast<std::byte*>(data));
    const Allocation* allocation = memory().find(address);
    // Asking is how a program learns that a pointer is pageable, so this needs no warning.
    if (allocation == nullptr) throw Error(CUDA_ERROR_INVALID_VALUE);
    switch (attribute) {
      case CU_POINTER_ATTRIBUTE_CONTEXT:
        return write_as(answer, &driver().contexts[allocation->device]);
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: return write_as(answer, allocation->device);
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: return write_as(answer, address);
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: return write_as(answer, allocation->address);
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return write_as(answer, allocation->bytes);
      case CU_POINTER_ATTRIBUTE_BUFFER_ID: return write_as(answer, allocation->id);
      case CU_POINTER_ATTRIBUTE_IS_MANAGED: return write_as(answer, 0U);
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return write_as(answer,
                        allocation->is_on_host() ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE);
      default:
        throw Error(CUDA_ERROR_INVALID_VALUE, text("attribute ", attribute, " is not simulated"));
    }
  });
}

CUresult cuMemcpy(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
  return copy<End::anywhere, End::anywhere>(__func__, target, source, bytes, std::nullopt);
}

CUresult cuMemcpyHtoD(CUdeviceptr target, const void* source, size_t bytes) {
  return copy<End::on_device, End::on_host>(__func__, target, source, bytes, std::nullopt);
}

CUresult cuMemcpyDtoH(void* target, CUdeviceptr source, size_t bytes) {
  return copy<End::on_host, End::on_device>(__func__, target, source, bytes, std::nullopt);
}

CUresult cuMemcpyDtoD(CUdeviceptr target, CUdeviceptr source, size_t bytes) {
  return copy<End::on_device, End::on_device>(__func__, target, source, bytes, std::nullopt);
}

CUresult cuMemcpyAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return copy<End::anywhere, End::anywhere>(__func__, target, source, bytes, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr target, const void* source, size_t bytes, CUstream stream) {
  return copy<End::on_device, End::on_host>(__func__, target, source, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return copy<End::on_host, End::on_device>(__func__, target, source, bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr target, CUdeviceptr source, size_t bytes, CUstream stream) {
  return copy<End::on_device, End::on_device>(__func__, target, source, bytes, stream);
}

CUresult cuMemsetD8(CUdeviceptr address, unsigned char value, size_t count) {
  return fill(__func__, address, value, count, nullptr);
}

CUresult cuMemsetD16(CUdeviceptr address, unsigned short value, size_t count) {
  return fill(__func__, address, value, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr address, unsigned int value, size_t count) {
  return fill(__func__, address, value, count, nullptr);
}

CUresult cuMemsetD8Async(CUdeviceptr address, unsigned char value, size_t count, CUstream stream) {
  return fill(__func__, address, value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr address, unsigned short value, size_t count,
                          CUstream stream) {
  return fill(__func__, address, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr address, unsigned int value, size_t count, CUstream stream) {
  return fill(__func__, address, value, count, stream);
}
