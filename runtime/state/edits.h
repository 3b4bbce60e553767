/* The changes that a caller makes to a state between steps. model_state.h describes them. */
#pragma once

#include "runtime/state/state.h"

void tecc_state_reset(model_state* state);
int64_t tecc_state_length(const model_state* state);
int32_t tecc_state_truncate(model_state* state, int64_t length);
int32_t tecc_state_copy(model_state* target, model_context* context, const model_state* source);
int32_t tecc_state_reorder(model_state* state, model_context* context, const int64_t* samples,
                           size_t count);
int32_t tecc_state_get(const model_state* state, model_context* context, size_t index,
                       model_tensor* tensor);
int32_t tecc_state_set(model_state* state, model_context* context, size_t index,
                       const model_tensor* tensor);
