/* The part of a context that every backend has, and the contexts that stand in for NULL. */
#pragma once

#include <stdatomic.h>

#include "runtime/backend.h"
#include "runtime/binding.h"
#include "runtime/profile.h"

struct model_context {
  tecc_call call;              /* first, so that the services can find the context */
  const tecc_program* program; /* tells it from another model's context */
  void** input_pointers;
  tecc_binding* binding;
  struct model_state* state; /* during a step */
  tecc_profile profile;
  uint64_t seed; /* for the next run, or 0 to ask the system */
  /* The largest request for memory in this run, and in all since the buffers were released. */
  int64_t run_request;
  int64_t largest_request;
  int32_t small_runs;   /* in a row */
  uint64_t last_return; /* of an implicit context, counted in calls */
  int32_t device_id;
  bool profiling;
  bool implicit; /* made by the library, for calls with a NULL context */
  atomic_bool in_use;
  model_context* next_idle;
};

static inline model_context* tecc_context_of(tecc_call* call) {
  return (model_context*)call;
}

static inline void tecc_note_request(model_context* context, int64_t bytes) {
  if (bytes > context->run_request) context->run_request = bytes;
}

int32_t tecc_context_create(const model_context_options* options, model_context** result);
void tecc_context_destroy(model_context* context);

/* Fails if it is another model's. */
int32_t tecc_context_check(const model_context* context);
/* Fails too if another thread has entered it. */
int32_t tecc_context_enter(model_context* context);
/* Gives `status`. */
int32_t tecc_context_leave(model_context* context, int32_t status);

/* The GPU of the first tensor that is on one, or else 0. */
int32_t tecc_device_of(const model_tensor* inputs, const model_tensor* outputs);

int32_t tecc_context_run(model_context* context, const model_tensor* inputs, model_tensor* outputs);

/* Takes an idle implicit context, or makes one. There are as many as calls ever overlapped. */
int32_t tecc_implicit_context_borrow(int32_t device_id, model_context** result);
void tecc_implicit_context_return(model_context* context);

/* Destroys the implicit contexts that no call is using. */
void tecc_implicit_contexts_release(void);
