/* The contract between a model's generated host code and the runtime that is linked with it.
 *
 * The compiler emits one `tecc_program`. The runtime checks a call's tensors against it, then
 * calls its `run` function, which drives the kernels through the services declared below. */
#ifndef TECC_RUNTIME_PROGRAM_H
#define TECC_RUNTIME_PROGRAM_H

#include <stddef.h>
#include <stdint.h>

/* Every workspace, the weights and each thread's scratch start at a multiple of this. */
#define TECC_ALIGNMENT 256

#define TECC_ARRIVAL_COUNTERS 256

/* One named or unnamed dynamic size of the inputs. */
typedef struct tecc_symbol {
  const char* name;
  int64_t min;
  int64_t max;
} tecc_symbol;

#define TECC_DIM_FIXED (-1)   /* the size is `size` */
#define TECC_DIM_DERIVED (-2) /* outputs only: computed from the symbols or from the data */

typedef struct tecc_dim {
  int32_t symbol; /* index into the program's symbols, TECC_DIM_FIXED or TECC_DIM_DERIVED */
  int64_t size;
  const char* text; /* how the size reads, as in "batch" or "past + 1" */
} tecc_dim;

typedef struct tecc_tensor_spec {
  const char* name;
  uint8_t type_code; /* DLPack's */
  uint8_t type_bits;
  int32_t rank;
  const tecc_dim* dims;
} tecc_tensor_spec;

/* A tensor that the library keeps from step to step. */
typedef struct tecc_state_spec {
  tecc_tensor_spec tensor;
  const tecc_dim* fresh; /* fixed sizes, and symbols of the inputs */
  int32_t growing_axis;  /* or -1. Its buffer has the call's `capacity` there. */
  int32_t batch_axis;    /* or -1 */
  int32_t may_stay;      /* some steps leave it as it is, so it does not depend on their tokens */
  uint8_t stored_code;   /* its type in memory */
  uint8_t stored_bits;
} tecc_state_spec;

typedef struct model_labels tecc_labels;

/* A kernel's argument. Both members are 8 bytes wide, as the kernels' parameters are. */
typedef union tecc_argument {
  void* pointer;
  int64_t size;
} tecc_argument;

/* A piece of one thread's work on a cpu kernel: tasks `begin` to `end`, and memory of its own. */
typedef struct tecc_share {
  int64_t begin;
  int64_t end;
  void* scratch;
  /* Whether this thread has run other tasks of the same launch, and left the scratch as it is. */
  int32_t continues;
} tecc_share;

typedef void (*tecc_cpu_kernel)(const tecc_share* share, const tecc_argument* arguments);

/* One build of a cuda module: a cubin for `sm`, or PTX (NUL-terminated) for `sm` and later. */
typedef struct tecc_cuda_image {
  int32_t module;
  int32_t sm;
  int32_t is_ptx;
  const unsigned char* begin;
  const unsigned char* end;
  /* As for sm_90a: it runs on `sm` alone, and its kernels use griddepcontrol. */
  int32_t is_specific;
} tecc_cuda_image;

typedef struct tecc_cuda_kernel {
  const char* name;
  int32_t module;
  uint32_t block[3];
  uint32_t shared_bytes; /* dynamic shared memory */
  int32_t only_sm;       /* unless 0, the one GPU whose image has it */
} tecc_cuda_kernel;

/* One place in `run` that launches a kernel. Profiles are kept per launch. */
typedef struct tecc_launch {
  const char* name;
  int32_t kernel; /* cuda only: index into the program's cuda_kernels */
} tecc_launch;

/* What one execution of a launch must do. */
typedef struct tecc_cost {
  double flops;
  double bytes;
} tecc_cost;

/* What `run` may read of the call in progress. Pointers are addresses on the target's device. */
typedef struct tecc_call {
  const int64_t* symbols;
  void* const* inputs; /* on cuda, aligned to 16 bytes */
  const char* weights;
  /* A kernel that meets bad data stores 1 + an index into the program's `faults` here. */
  int32_t* fault;
  /* cuda only: TECC_ARRIVAL_COUNTERS counters, which every launch finds zero and leaves zero. */
  uint32_t* arrivals;
  /* cuda only: the GPU, as in 86, and its multiprocessors, up to TECC_ARRIVAL_COUNTERS. */
  int32_t sm;
  int32_t multiprocessors;
  /* Only with a state: its buffers, their room, and on cuda a copy of `symbols` on the GPU. */
  void* const* states;
  int64_t capacity;
  const int64_t* device_symbols;
  /* NULL unless the run is profiled. `run` sets those of launches whose sizes come from data. */
  tecc_cost* costs;
} tecc_call;

typedef struct tecc_backend tecc_backend;
extern const tecc_backend tecc_cpu_backend;
extern const tecc_backend tecc_cuda_backend;

typedef struct tecc_program {
  const tecc_backend* backend;
  const char* precision;
  const char* arch; /* for people: what the library runs on */
  /* cpu only: the instruction sets that the kernels use, comma-separated, named as in
   * __builtin_cpu_supports ("avx2,fma,f16c"). */
  const char* cpu_features;
  const char* cpu_level; /* their name, as in "x86-64-v4+avx512vnni" */
  /* The same model for a lesser processor, over the same weights, or NULL. */
  const struct tecc_program* fallback;

  size_t symbol_count;
  const tecc_symbol* symbols;
  size_t input_count;
  const tecc_tensor_spec* inputs;
  size_t output_count;
  const tecc_tensor_spec* outputs;
  const tecc_labels* output_labels; /* NULL, or one for each output */
  size_t state_count;
  const tecc_state_spec* states;
  /* The most positions that a step may fill in a growing state. */
  int64_t (*state_room)(const int64_t* symbols);
  size_t metadata_item_count;
  const struct model_metadata_item* metadata_items;
  size_t launch_count;
  const tecc_launch* launches;
  size_t fault_count;
  const char* const* faults;
  size_t workspace_count;
  /* Each allocation has exactly the size of its tensor, so that an overrun shows. */
  int32_t isolates_tensors;

  const unsigned char* weights_begin;
  const unsigned char* weights_end;
  /* If the weights are external instead, what their file must hold. See weights.h. */
  uint64_t weight_file_bytes;
  const char* weight_file_digest;
  int (*digest_file)(int file, uint64_t bytes, char* digest);

  int32_t cuda_version; /* of the toolkit that made the images, as in 13000 */
  size_t cuda_module_count;
  size_t cuda_image_count;
  const tecc_cuda_image* cuda_images;
  size_t cuda_kernel_count;
  const tecc_cuda_kernel* cuda_kernels;

  /* Checks the graph's constraints on the symbols and fills each output's shape, with -1 for a
   * size that depends on the data. The runtime calls it before `run`. Returns a status. */
  int32_t (*output_shapes)(const int64_t* symbols, int64_t* const* shapes);
  int32_t (*run)(tecc_call* call);
  /* For profiles: fills in the costs that follow from the inputs, all zero on entry. May be NULL.
   */
  void (*launch_costs)(const int64_t* symbols, tecc_cost* costs);
} tecc_program;

/* It changes only while the library loads, when a fallback may take its place. */
extern tecc_program tecc_this_program;

/* Writes the digest of a file's first bytes as a string. Returns an error number, or 0. */
int tecc_digest_file(int file, uint64_t bytes, char* digest);

/* Services for the generated code. Each returns a status and sets the thread's error message. */

#define TECC_TRY(call)                      \
  do {                                      \
    const int32_t try_status = (call);      \
    if (try_status != 0) return try_status; \
  } while (0)

/* Fails because sizes break a constraint of the graph. Takes printf's arguments. */
int32_t tecc_broken_constraint(const char* format, ...);

/* Grows the context's workspace `slot` to `bytes`, keeping its first `kept_bytes`. A negative
 * `bytes` means that a size overflowed, and is an error. */
int32_t tecc_workspace(tecc_call* call, size_t slot, int64_t bytes, int64_t kept_bytes,
                       char** data);

/* Gives the memory that output `index` is to be written to (on cuda, aligned to 16 bytes).
 * Called once per output, as soon as its shape is known. */
int32_t tecc_output(tecc_call* call, size_t index, const int64_t* shape, void** data);

/* If the step succeeds, state `index` has this shape, and a copy of the dense `data`. With no data
 * it is what kernels left in its buffer. */
int32_t tecc_commit_state(tecc_call* call, size_t index, const int64_t* shape, const void* data);

/* Copies within the device, in order with the launches. */
int32_t tecc_copy(tecc_call* call, void* target, const void* source, int64_t bytes);

/* Copies to the host. If that must wait for the launches so far, it fails if one raised a fault. */
int32_t tecc_read(tecc_call* call, void* host_target, const void* source, int64_t bytes);

/* A number of 63 bits, from which this run's random ops draw. Called at most once in a run. */
int32_t tecc_random_seed(tecc_call* call, int64_t* seed);

/* Runs `kernel` over tasks 0 to `task_count`, each thread starting on a contiguous share. `work`
 * estimates the processor cycles of the whole launch: small launches stay on one thread. */
int32_t tecc_launch_cpu(tecc_call* call, size_t launch, tecc_cpu_kernel kernel,
                        const tecc_argument* arguments, int64_t task_count, int64_t scratch_bytes,
                        int64_t work);

/* An empty grid launches nothing, and one that the device cannot take is an error. */
int32_t tecc_launch_cuda(tecc_call* call, size_t launch, const tecc_argument* arguments,
                         size_t argument_count, int64_t grid_x, int64_t grid_y, int64_t grid_z);

#endif
