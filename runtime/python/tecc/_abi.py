"""The structs of runtime/model_abi.h."""

from ctypes import (
    POINTER,
    Structure,
    c_char_p,
    c_int32,
    c_int64,
    c_size_t,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
)

ABI_VERSION = 1

CPU = 1
CUDA = 2
CUDA_MANAGED = 13
GPU_DEVICES = (CUDA, CUDA_MANAGED)

UINT = 1


class Device(Structure):
    _fields_ = (("type", c_int32), ("id", c_int32))


class DType(Structure):
    _fields_ = (("code", c_uint8), ("bits", c_uint8), ("lanes", c_uint16))


class Tensor(Structure):
    """model_tensor, which is DLPack's DLTensor too."""

    _fields_ = (
        ("data", c_void_p),
        ("device", Device),
        ("ndim", c_int32),
        ("dtype", DType),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class ContextOptions(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("threads", c_int32),
        ("device_id", c_int32),
        ("stream", c_void_p),
        ("flags", c_uint64),
    )


class Dim(Structure):
    _fields_ = (("size", c_int64), ("min", c_int64), ("max", c_int64), ("name", c_char_p))


class TensorInfo(Structure):
    _fields_ = (
        ("name", c_char_p),
        ("type_name", c_char_p),
        ("dtype", DType),
        ("ndim", c_int32),
        ("dims", POINTER(Dim)),
    )


class Labels(Structure):
    _fields_ = (("count", c_size_t), ("names", POINTER(c_char_p)), ("numbers", POINTER(c_int64)))


class MetadataItem(Structure):
    _fields_ = (("key", c_char_p), ("value", c_void_p), ("value_size", c_size_t))


class Signature(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("abi_version", c_int32),
        ("device_type", c_int32),
        ("precision", c_char_p),
        ("arch", c_char_p),
        ("input_count", c_size_t),
        ("inputs", POINTER(TensorInfo)),
        ("output_count", c_size_t),
        ("outputs", POINTER(TensorInfo)),
        ("output_labels", POINTER(Labels)),
        ("metadata_count", c_size_t),
        ("metadata", POINTER(MetadataItem)),
        ("chosen_arch", c_char_p),
        ("state_count", c_size_t),
        ("states", POINTER(TensorInfo)),
    )

    def has(self, field: str) -> bool:
        """An older library's signature ends sooner."""
        return bool(self.struct_size > getattr(Signature, field).offset)
