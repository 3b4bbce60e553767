/* The public functions. None calls another: with two models in a process, the dynamic linker
 * could send that call to the other model. */
#pragma GCC visibility push(default)
#include "runtime/model_abi.h"
#pragma GCC visibility pop

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/context.h"
#include "runtime/error.h"
#include "runtime/signature.h"
#include "runtime/state/state.h"

const char tecc_api_anchor = 0;

/* The size of the options in the first version of the ABI. */
static const size_t kFirstOptionsSize = offsetof(model_context_options, flags) + sizeof(uint64_t);
static const size_t kLargestOptionsSize = 4096;

int32_t model_run(model_context* context, const model_tensor* inputs, size_t input_count,
                  model_tensor* outputs, size_t output_count) {
  TECC_TRY(tecc_check_counts(inputs, input_count, outputs, output_count));
  if (tecc_this_program.state_count > 0) return tecc_run_on_fresh_state(context, inputs, outputs);
  if (context) {
    TECC_TRY(tecc_context_enter(context));
    return tecc_context_leave(context, tecc_context_run(context, inputs, outputs));
  }
  TECC_TRY(tecc_implicit_context_borrow(tecc_device_of(inputs, outputs), &context));
  const int32_t status = tecc_context_run(context, inputs, outputs);
  tecc_implicit_context_return(context);
  return status;
}

void model_tensor_free(model_tensor* output) {
  if (!output) return;
  tecc_owned_tensor_destroy(tecc_owned_tensor_of(output));
  memset(output, 0, sizeof *output);
}

const char* model_last_error(void) {
  return tecc_error_message();
}

/* Takes options from a caller that was built with an older or a newer header. */
static int32_t read_options(const model_context_options* given, model_context_options* options) {
  const size_t size = given->struct_size;
  if (size < kFirstOptionsSize || size > kLargestOptionsSize) {
    return tecc_fail(MODEL_INVALID_ARGUMENT,
                     "options: expected struct_size = sizeof(model_context_options), got %zu",
                     size);
  }
  for (size_t offset = sizeof *options; offset < size; ++offset) {
    if (((const char*)given)[offset] != 0) {
      return tecc_fail(MODEL_INVALID_ARGUMENT,
                       "options: a field is set that this library is too old to know");
    }
  }
  memcpy(options, given, size < sizeof *options ? size : sizeof *options);
  if (options->threads < 0) {
    return tecc_fail(MODEL_INVALID_ARGUMENT, "options: expected threads >= 0, got %d",
                     options->threads);
  }
  if ((options->flags & ~(uint64_t)MODEL_CONTEXT_PROFILE) != 0) {
    return tecc_fail(MODEL_INVALID_ARGUMENT, "options: unknown flags 0x%" PRIx64, options->flags);
  }
  return MODEL_OK;
}

int32_t model_context_create(const model_context_options* options, model_context** context) {
  if (!context) return tecc_null_argument("context");
  *context = NULL;
  model_context_options complete = {.struct_size = sizeof complete};
  if (options) TECC_TRY(read_options(options, &complete));
  return tecc_context_create(&complete, context);
}

int32_t model_context_synchronize(model_context* context) {
  const tecc_backend* backend = tecc_this_program.backend;
  if (!context || !backend->synchronize) return MODEL_OK;
  TECC_TRY(tecc_context_enter(context));
  return tecc_context_leave(context, backend->synchronize(context));
}

void model_context_destroy(model_context* context) {
  if (context && context->program == &tecc_this_program) tecc_context_destroy(context);
}

void model_shutdown(void) {
  tecc_implicit_contexts_release();
  tecc_spare_outputs_release();
  if (tecc_this_program.backend->shutdown) tecc_this_program.backend->shutdown();
}

const model_signature* model_get_signature(void) {
  return tecc_signature();
}

int32_t model_check_hardware(int32_t device_id) {
  const tecc_backend* backend = tecc_this_program.backend;
  if (backend->check_processor) TECC_TRY(backend->check_processor());
  return backend->check_gpu ? backend->check_gpu(device_id) : MODEL_OK;
}

static int32_t copy_output_shapes(const tecc_binding* binding, int64_t* const* shapes) {
  for (size_t i = 0; i < tecc_this_program.output_count; ++i) {
    const tecc_tensor_spec* spec = &tecc_this_program.outputs[i];
    if (spec->rank == 0) continue;
    if (!shapes[i]) {
      return tecc_fail(MODEL_INVALID_ARGUMENT, "output %zu '%s': shape is NULL", i, spec->name);
    }
    memcpy(shapes[i], binding->output_shapes[i], (size_t)spec->rank * sizeof(int64_t));
  }
  return MODEL_OK;
}

int32_t model_output_shapes(const model_tensor* inputs, size_t input_count, int64_t* const* shapes,
                            size_t output_count) {
  const tecc_backend* backend = tecc_this_program.backend;
  TECC_TRY(tecc_check_counts(inputs, input_count, shapes, output_count));
  if (backend->check_processor) TECC_TRY(backend->check_processor());
  tecc_binding* binding = NULL;
  TECC_TRY(tecc_binding_create(&binding));
  int32_t status = tecc_bind_shapes(binding, inputs);
  if (status == MODEL_OK) status = copy_output_shapes(binding, shapes);
  free(binding);
  return status;
}

int32_t model_context_profile(model_context* context, const model_profile_event** events,
                              size_t* event_count) {
  if (!context) return tecc_null_argument("context");
  if (!events) return tecc_null_argument("events");
  if (!event_count) return tecc_null_argument("event_count");
  TECC_TRY(tecc_context_check(context));
  if (!context->profiling) {
    return tecc_fail(MODEL_INVALID_ARGUMENT,
                     "the context was created without the flag MODEL_CONTEXT_PROFILE");
  }
  const tecc_backend* backend = tecc_this_program.backend;
  TECC_TRY(tecc_context_enter(context));
  const int32_t status = backend->synchronize ? backend->synchronize(context) : MODEL_OK;
  *events = context->profile.events;
  *event_count = status == MODEL_OK ? context->profile.count : 0;
  return tecc_context_leave(context, status);
}
