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
