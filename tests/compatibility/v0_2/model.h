/* A model compiled by tecc for x86-64, in fp32.
 *
 * Inputs:
 *   0  "x"  float32[batch, new, 2]
 *
 * Outputs:
 *   0  "y"  float32[batch, 1, 2]
 *
 * State:
 *   0  "past"  float32[batch, old, 2]
 */

/* The C ABI of a model compiled by tecc. All models share the types, and export the same functions,
 * under their own names if they were compiled with --symbol-prefix. */
#ifndef TECC_MODEL_TYPES_H
#define TECC_MODEL_TYPES_H

#include <stddef.h>
#include <stdint.h>

/* Changes only if a program built against this text would break. */
#define MODEL_ABI_VERSION 1

/* Statuses. After any but MODEL_OK, model_last_error() says what went wrong. */
enum {
  MODEL_OK = 0,
  MODEL_INVALID_ARGUMENT = 1,     /* a bad count, pointer, stride, device, overlap or option */
  MODEL_WRONG_TYPE = 2,           /* a tensor's element type is not the model's */
  MODEL_WRONG_SHAPE = 3,          /* a rank or size is wrong, or breaks a constraint */
  MODEL_BAD_DATA = 4,             /* a kernel met a bad value, such as an index out of range */
  MODEL_OUT_OF_MEMORY = 5,        /* on the host or on the device */
  MODEL_UNSUPPORTED_HARDWARE = 6, /* the library was not compiled for this processor or GPU */
  MODEL_NO_DRIVER = 7,            /* the CUDA driver is missing or too old, or finds no GPU */
  MODEL_DEVICE_ERROR = 8,         /* a call to the CUDA driver failed */
  MODEL_BUSY = 9,                 /* another thread is using the context */
  MODEL_BAD_WEIGHTS = 10 /* the file of external weights is missing, or is not the model's */
};

/* DLPack's device types. */
enum {
  MODEL_DEVICE_CPU = 1,
  MODEL_DEVICE_CUDA = 2,
  MODEL_DEVICE_CUDA_HOST = 3,    /* pinned memory, treated as MODEL_DEVICE_CPU */
  MODEL_DEVICE_CUDA_MANAGED = 13 /* treated as MODEL_DEVICE_CUDA */
};

/* DLPack's type codes. The 8-bit and smaller floating-point types have DLPack's codes too. */
enum {
  MODEL_TYPE_INT = 0,
  MODEL_TYPE_UINT = 1,
  MODEL_TYPE_FLOAT = 2,
  MODEL_TYPE_OPAQUE = 3, /* reserved for strings, sequences and optionals */
  MODEL_TYPE_BFLOAT = 4,
  MODEL_TYPE_COMPLEX = 5,
  MODEL_TYPE_BOOL = 6
};

typedef struct model_device {
  int32_t device_type; /* 0 also means the host */
  int32_t device_id;
} model_device;

typedef struct model_dtype {
  uint8_t code;
  uint8_t bits;   /* elements of under 8 bits are packed, the first in the low bits */
  uint16_t lanes; /* always 1 */
} model_dtype;

/* A dense row-major tensor, laid out exactly as DLPack's DLTensor. */
typedef struct model_tensor {
  void* data; /* may be NULL if the tensor is empty */
  model_device device;
  int32_t ndim;
  model_dtype dtype;
  int64_t* shape;
  int64_t* strides;     /* NULL, or the row-major strides in elements */
  uint64_t byte_offset; /* data + byte_offset must be aligned to one element */
} model_tensor;

/* Owns a workspace, and threads or a stream. It serves the model that made it, and one thread at a
 * time. */
typedef struct model_context model_context;

/* Zero the struct, then set struct_size. Zero is the default of every other field. */
typedef struct model_context_options {
  size_t struct_size; /* sizeof(model_context_options) */
  int32_t threads;    /* cpu: by default $TECC_NUM_THREADS, or the cores the process may use */
  int32_t device_id;  /* cuda: the GPU */
  /* cuda: a CUstream of that GPU's primary context, which must outlive this context. By default
   * the context makes its own, which keeps in order with the legacy default stream. */
  void* stream;
  uint64_t flags;
  /* Makes the draws of random ops repeatable: contexts with equal seeds give equal sequences of
   * runs. By default $TECC_SEED, or else every run differs. */
  uint64_t seed;
} model_context_options;

/* A flag: time each kernel, for model_context_profile. */
#define MODEL_CONTEXT_PROFILE 1u

typedef struct model_dim {
  int64_t size; /* -1 if it is not fixed */
  int64_t min;
  int64_t max;
  const char* name; /* as in "batch" or "past + 1"; "" if the size is fixed */
} model_dim;

typedef struct model_tensor_info {
  const char* name;
  const char* type_name; /* as in "float32" */
  model_dtype dtype;
  int32_t ndim;
  const model_dim* dims;
} model_tensor_info;

/* The classes of a classifier's output: those along the last axis of its scores, or those that its
 * integers count through, from 0. */
typedef struct model_labels {
  size_t count;             /* 0 for any other output */
  const char* const* names; /* NULL if the labels are numbers */
  const int64_t* numbers;   /* NULL if they are names */
} model_labels;

/* One of the keys and values that the model's author put into its file. */
typedef struct model_metadata_item {
  const char* key;
  const char* value;
  size_t value_size; /* without the zero byte that ends it */
} model_metadata_item;

/* Later versions may add fields at the end. */
typedef struct model_signature {
  size_t struct_size;
  int32_t abi_version;
  int32_t device_type; /* MODEL_DEVICE_CPU or MODEL_DEVICE_CUDA */
  const char* precision;
  const char* arch; /* the processors or GPUs that the library runs on */
  size_t input_count;
  const model_tensor_info* inputs;
  size_t output_count;
  const model_tensor_info* outputs;
  const model_labels* output_labels; /* one for each output, or NULL if none has any */
  size_t metadata_count;
  const model_metadata_item* metadata; /* in the order of the keys */
  const char* chosen_arch;             /* cpu: the one of `arch` whose code runs here; else "" */
  size_t state_count;                  /* 0 unless the model was compiled with --state */
  const model_tensor_info* states;     /* each named as the input that it feeds */
} model_signature;

typedef struct model_profile_event {
  const char* name;
  int64_t launch;   /* which launch of the program; one in a loop has several events */
  int64_t start_ns; /* since the start of the run */
  int64_t duration_ns;
  double flops; /* arithmetic operations, or 0 if unknown */
  double bytes; /* the least memory traffic, or 0 if unknown */
} model_profile_event;

#endif

#ifndef TECC_FUNCTIONS_OF_model_H
#define TECC_FUNCTIONS_OF_model_H

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Running ---- */

/* Runs the whole model. Inputs and outputs come in the signature's order.
 *
 * Each output is either the caller's buffer, whose type and shape are checked, or a struct with
 * dtype.bits == 0, which the library fills with memory of its own on the device that the struct
 * names. A failed run leaves nothing allocated. Inputs are never written.
 *
 * With a NULL context the call is synchronous and safe from any number of threads. With a context
 * of a cuda model, and every tensor on the GPU, it returns once the work is queued,
 * unless it allocates an output. */
int32_t model_run(model_context* context, const model_tensor* inputs, size_t input_count,
                  model_tensor* outputs, size_t output_count);

/* Releases an output that the library allocated, and zeroes the struct. Ignores NULL and a zeroed
 * struct, and must not be given a caller's buffer. Call it before unloading the library. */
void model_tensor_free(model_tensor* output);

/* The message of this thread's latest failed call, valid until its next one. Never NULL. */
const char* model_last_error(void);

/* ---- Contexts ---- */

/* `options` may be NULL. Contexts share the weights. */
int32_t model_context_create(const model_context_options* options, model_context** context);

/* Waits for the context's runs. Returns MODEL_BAD_DATA if one of them met a bad value. */
int32_t model_context_synchronize(model_context* context);

/* Waits for the context's runs and releases it. Ignores NULL, and another model's context. */
void model_context_destroy(model_context* context);

/* Releases what the library keeps between calls: the workspaces and threads behind NULL contexts,
 * and the weights on each GPU that has no context. The next run sets them up again. Call it before
 * unloading a cuda model; a cpu model does it by itself. */
void model_shutdown(void);

/* ---- The signature ---- */

/* Valid while the library is loaded. NULL only if memory ran out. Needs no GPU. */
const model_signature* model_get_signature(void);

/* Whether this machine can run the model: its processor, or else its driver and GPU `device_id`.
 * Fails as the first run would, but loads nothing onto the GPU. */
int32_t model_check_hardware(int32_t device_id);

/* Writes output i's sizes to shapes[i], with -1 for one that depends on the data. Reads only the
 * inputs' ndim and shape. shapes[i] may be NULL for a scalar. Needs no GPU. */
int32_t model_output_shapes(const model_tensor* inputs, size_t input_count, int64_t* const* shapes,
                            size_t output_count);

/* ---- Profiling ---- */

/* Waits for the context's latest run and gives its kernels in order. The context needs the flag
 * MODEL_CONTEXT_PROFILE. The events are valid until its next run. */
int32_t model_context_profile(model_context* context, const model_profile_event** events,
                              size_t* event_count);

#ifdef __cplusplus
}
#endif

#endif

/* The functions of a model that was compiled with --state. Its model_run is one step on a fresh
 * state. A failed call leaves a state as it was, and every call returns once its work is done. */
#ifndef TECC_MODEL_STATE_TYPES_H
#define TECC_MODEL_STATE_TYPES_H

/* What the model keeps from step to step, such as a cache of keys and values. It serves the model
 * that made it, and one thread at a time. States share the weights. */
typedef struct model_state model_state;

#endif

#ifndef TECC_STATE_OF_model_H
#define TECC_STATE_OF_model_H

#ifdef __cplusplus
extern "C" {
#endif

/* A fresh state is empty along an axis that grows, and otherwise holds zeros. Its other sizes come
 * from its first step. `context` may be NULL, and must otherwise outlive all uses of the state. */
int32_t model_state_create(model_context* context, model_state** state);

/* As model_run, with the state's tensors for the inputs and outputs that left the signature. */
int32_t model_step(model_state* state, const model_tensor* inputs, size_t input_count,
                   model_tensor* outputs, size_t output_count);

/* Ignores NULL, and another model's state. */
void model_state_destroy(model_state* state);

/* Makes it fresh, and keeps its memory. */
int32_t model_state_reset(model_state* state);

/* How many positions its growing tensors hold. */
int32_t model_state_length(model_state* state, int64_t* length);

/* Keeps the first `length` of them. Fails if another tensor depends on the rest, as an LSTM's does.
 */
int32_t model_state_truncate(model_state* state, int64_t length);

/* Makes `target` equal to `source`. */
int32_t model_state_copy(model_state* target, model_state* source);

/* Sample i of the batch becomes what sample samples[i] was, as in a beam search. Unless the model
 * fixes the batch, `count` may differ from its size. */
int32_t model_state_reorder(model_state* state, const int64_t* samples, size_t count);

/* Copies tensor `index` of the signature's states to new memory on the host, in the signature's
 * type. Release it with model_tensor_free. If it is fresh, its open sizes are 0. */
int32_t model_state_get(model_state* state, size_t index, model_tensor* tensor);

/* Replaces it by a tensor on the host. The next step checks that the sizes agree. */
int32_t model_state_set(model_state* state, size_t index, const model_tensor* tensor);

#ifdef __cplusplus
}
#endif

#endif
