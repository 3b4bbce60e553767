/* What a model keeps from step to step.
 *
 * No call changes what a state holds until it has succeeded. A step appends beyond the rows that
 * are in use, and anything else is written to a spare store, which then takes the place of the
 * other. The functions that take a context need one that the caller has entered, on the state's
 * device. */
#pragma once

#include "runtime/model_abi.h"
#include "runtime/state/model_state.h"
#include "runtime/state/store.h"

typedef enum tecc_change { kChangeNone, kChangeInPlace, kChangeToSpare } tecc_change;

typedef struct tecc_held {
  tecc_store current;
  tecc_store spare;
  int64_t* shape;
  /* What the call in progress makes of it. */
  tecc_change change;
  int64_t* next_shape;
} tecc_held;

struct model_state {
  const tecc_program* program; /* tells it from another model's state */
  model_context* context;      /* or NULL */
  atomic_bool in_use;
  int32_t device_id; /* -1 until it has memory */
  int64_t capacity;  /* that a step gives all growing tensors */
  tecc_held* tensors;
  int64_t** shapes; /* each tensor's, or NULL while it is fresh */
  void** buffers;   /* for the generated code */
};

int32_t tecc_state_create(model_context* context, model_state** result);
void tecc_state_destroy(model_state* state);

/* Applies the changes that are noted in the tensors if `status` is MODEL_OK, and gives it. */
int32_t tecc_state_finish(model_state* state, int32_t status);

/* Makes room in a tensor's spare store, and notes that it will be the tensor. */
int32_t tecc_state_stage(model_state* state, size_t index, const int64_t* shape);

int32_t tecc_state_step(model_state* state, model_context* context, const model_tensor* inputs,
                        model_tensor* outputs);

/* Gives the context's state the memory that the bound call needs. */
int32_t tecc_state_prepare(model_context* context);

/* `context` is the caller's, or NULL. */
int32_t tecc_run_on_fresh_state(model_context* context, const model_tensor* inputs,
                                model_tensor* outputs);
