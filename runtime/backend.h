/* What a target supplies to the rest of the runtime. */
#pragma once

#include <stdbool.h>

#include "runtime/model_abi.h"
#include "runtime/program.h"

/* The readable bytes after each workspace and scratch, so that a vector load may overhang. */
#define TECC_SPARE_BYTES 256

/* Defined beside the public functions. No generated code calls those, so each backend refers to
 * this to make the linker take them from the archive. */
extern const char tecc_api_anchor;

typedef enum tecc_transfer {
  kTransferWithin, /* the device */
  kTransferToDevice,
  kTransferToHost,
  kTransferZeros /* with no source */
} tecc_transfer;

struct tecc_backend {
  int32_t device_type;
  const char* api_anchor;

  /* The backend's own context type, whose first member is a model_context. */
  size_t context_size;
  /* Sets up a zeroed context. `close` follows even if this fails. */
  int32_t (*open)(model_context* context, const model_context_options* options);
  void (*close)(model_context* context);

  /* Runs the program on the context's bound tensors. */
  int32_t (*run)(model_context* context);
  /* Frees the memory that runs have grown. The context stays usable. */
  void (*release_buffers)(model_context* context);

  /* The services of program.h, with their arguments checked. */
  int32_t (*workspace)(model_context* context, size_t slot, int64_t bytes, int64_t kept_bytes,
                       char** data);
  int32_t (*output)(model_context* context, size_t index, void** data);
  int32_t (*copy)(model_context* context, void* target, const void* source, int64_t bytes);
  int32_t (*read)(model_context* context, void* host_target, const void* source, int64_t bytes);

  /* For states, in a run or between runs. It follows all earlier work, and `synchronize` ends it.
   */
  int32_t (*transfer)(model_context* context, tecc_transfer kind, void* target, const void* source,
                      int64_t bytes);

  /* The rest may be NULL. */

  /* Fails if this processor cannot run the generated host code. */
  int32_t (*check_processor)(void);
  /* Fails if the driver or this GPU does not suit the library. */
  int32_t (*check_gpu)(int32_t device_id);
  /* Whether work that the caller keeps may refer to the context's buffers. */
  bool (*has_lent_buffers)(model_context* context);
  /* Waits for the runs so far, and completes the profile. */
  int32_t (*synchronize)(model_context* context);
  /* Memory for outputs and states on a GPU. It outlives the contexts. */
  int32_t (*allocate_output)(int32_t device_id, int64_t bytes, const char* purpose, void** data);
  void (*free_output)(int32_t device_id, void* data);
  /* Releases what contexts share, unless one still uses it. */
  void (*shutdown)(void);
};

/* The capacity to give a buffer that must grow. Sizes that creep up, as a cache's do, would
 * otherwise allocate in every run. */
static inline size_t tecc_grown_capacity(size_t capacity, size_t needed) {
  const size_t roomy = capacity + capacity / 4;
  return needed > roomy ? needed : roomy;
}
