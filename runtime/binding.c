#include "runtime/binding.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/backend.h"
#include "runtime/error.h"

static const int64_t kUnbound = -1;

/* One of the model's inputs or outputs, with what the caller passed for it. */
typedef struct operand {
  const char* role;
  size_t index;
  const tecc_tensor_spec* spec;
  const model_tensor* tensor;
} operand;

static operand input_at(const model_tensor* inputs, size_t index) {
  return (operand){"input", index, &tecc_this_program.inputs[index], &inputs[index]};
}

static operand output_at(const model_tensor* outputs, size_t index) {
  return (operand){"output", index, &tecc_this_program.outputs[index], &outputs[index]};
}
__attribute__((cold, format(printf, 3, 4))) static int32_t refuse(operand op, int32_t status,
                                                                  const char* format, ...) {
  char reason[768];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  return tecc_fail(status, "%s %zu '%.200s': %s", op.role, op.index, op.spec->name, reason);
}

static tecc_text given_shape(operand op) {
  return tecc_shape_text(op.tensor->ndim, op.tensor->shape);
}

static void* take(char** cursor, size_t bytes) {
  void* start = *cursor;
  *cursor += bytes;
  return start;
}

int32_t tecc_binding_create(tecc_binding** result) {
  const tecc_program* program = &tecc_this_program;
  size_t bytes = sizeof(tecc_binding) + program->symbol_count * sizeof(int64_t) +
                 program->input_count * sizeof(tecc_span) +
                 program->output_count * (sizeof(tecc_span) + 2 * sizeof(void*));
  for (size_t i = 0; i < program->output_count; ++i) {
    bytes += (size_t)program->outputs[i].rank * sizeof(int64_t);
  }
  for (size_t i = 0; i < program->state_count; ++i) {
    bytes += sizeof(void*) + (size_t)program->states[i].tensor.rank * sizeof(int64_t);
  }
  char* cursor = calloc(1, bytes);
  if (!cursor) return tecc_out_of_host_memory(bytes, "a call's tensors");

  tecc_binding* binding = take(&cursor, sizeof *binding);
  binding->symbols = take(&cursor, program->symbol_count * sizeof(int64_t));
  binding->inputs = take(&cursor, program->input_count * sizeof(tecc_span));
  binding->outputs = take(&cursor, program->output_count * sizeof(tecc_span));
  binding->owned = take(&cursor, program->output_count * sizeof(void*));
  binding->output_shapes = take(&cursor, program->output_count * sizeof(void*));
  for (size_t i = 0; i < program->output_count; ++i) {
    binding->output_shapes[i] = take(&cursor, (size_t)program->outputs[i].rank * sizeof(int64_t));
  }
  binding->state_shapes = take(&cursor, program->state_count * sizeof(void*));
  for (size_t i = 0; i < program->state_count; ++i) {
    binding->state_shapes[i] =
        take(&cursor, (size_t)program->states[i].tensor.rank * sizeof(int64_t));
  }
  *result = binding;
  return MODEL_OK;
}

static int32_t check_count(const char* role, const tecc_tensor_spec* specs, size_t expected,
                           const void* array, size_t given) {
  if (given < expected) {
    return tecc_fail(MODEL_INVALID_ARGUMENT,
                     "wrong %s count: expected %zu, got %zu; '%s' is the first that is missing",
                     role, expected, given, specs[given].name);
  }
  if (given > expected) {
    return tecc_fail(MODEL_INVALID_ARGUMENT, "wrong %s count: expected %zu, got %zu", role,
                     expected, given);
  }
  if (given > 0 && !array) return tecc_fail(MODEL_INVALID_ARGUMENT, "the %s array is NULL", role);
  return MODEL_OK;
}

int32_t tecc_check_counts(const void* inputs, size_t input_count, const void* outputs,
                          size_t output_count) {
  const tecc_program* program = &tecc_this_program;
  TECC_TRY(check_count("input", program->inputs, program->input_count, inputs, input_count));
  return check_count("output", program->outputs, program->output_count, outputs, output_count);
}

/* ---- Shapes ---- */

static int32_t check_rank_and_sizes(operand op, int64_t* bytes) {
  const model_tensor* tensor = op.tensor;
  if (tensor->ndim != op.spec->rank) {
    return refuse(op, MODEL_WRONG_SHAPE, "expected rank %d, with shape %s, got rank %d",
                  op.spec->rank, tecc_spec_shape_text(op.spec).chars, tensor->ndim);
  }
  if (tensor->ndim > 0 && !tensor->shape) {
    return refuse(op, MODEL_INVALID_ARGUMENT, "shape is NULL");
  }
  for (int32_t axis = 0; axis < tensor->ndim; ++axis) {
    if (tensor->shape[axis] < 0) {
      return refuse(op, MODEL_WRONG_SHAPE, "dimension %d has the negative size %" PRId64, axis,
                    tensor->shape[axis]);
    }
  }
  *bytes = tecc_tensor_bytes(op.spec, tensor->shape);
  if (*bytes < 0) {
    return refuse(op, MODEL_WRONG_SHAPE, "the size of shape %s overflows", given_shape(op).chars);
  }
  return MODEL_OK;
}

static bool has_symbol(const tecc_tensor_spec* spec, int32_t symbol) {
  for (int32_t axis = 0; axis < spec->rank; ++axis) {
    if (spec->dims[axis].symbol == symbol) return true;
  }
  return false;
}

static const char* first_input_with_symbol(int32_t symbol) {
  for (size_t i = 0; i < tecc_this_program.input_count; ++i) {
    const tecc_tensor_spec* spec = &tecc_this_program.inputs[i];
    if (has_symbol(spec, symbol)) return spec->name;
  }
  for (size_t i = 0; i < tecc_this_program.state_count; ++i) {
    const tecc_tensor_spec* spec = &tecc_this_program.states[i].tensor;
    if (has_symbol(spec, symbol)) return spec->name;
  }
  return "";
}

static int32_t bind_dimension(operand op, int32_t axis, int64_t* symbols) {
  const tecc_dim* dim = &op.spec->dims[axis];
  const int64_t size = op.tensor->shape[axis];
  if (dim->symbol == TECC_DIM_FIXED) {
    if (size == dim->size) return MODEL_OK;
    return refuse(op, MODEL_WRONG_SHAPE, "expected shape %s, got %s",
                  tecc_spec_shape_text(op.spec).chars, given_shape(op).chars);
  }

  const tecc_symbol* symbol = &tecc_this_program.symbols[dim->symbol];
  int64_t* value = &symbols[dim->symbol];
  if (*value != kUnbound && *value != size) {
    return refuse(op, MODEL_WRONG_SHAPE,
                  "expected shape %s with %s = %" PRId64 " as in input '%s', got %s",
                  tecc_spec_shape_text(op.spec).chars, symbol->name, *value,
                  first_input_with_symbol(dim->symbol), given_shape(op).chars);
  }
  if (size < symbol->min || size > symbol->max) {
    const bool too_small = size < symbol->min;
    return refuse(op, MODEL_WRONG_SHAPE, "expected shape %s with %s %s %" PRId64 ", got %s",
                  tecc_spec_shape_text(op.spec).chars, symbol->name,
                  too_small ? "at least" : "at most", too_small ? symbol->min : symbol->max,
                  given_shape(op).chars);
  }
  *value = size;
  return MODEL_OK;
}

static int32_t bind_state_shape(tecc_binding* binding, size_t index) {
  const tecc_state_spec* spec = &tecc_this_program.states[index];
  const int64_t* held = binding->held_shapes ? binding->held_shapes[index] : NULL;
  const model_tensor tensor = {.ndim = spec->tensor.rank, .shape = binding->state_shapes[index]};
  for (int32_t axis = 0; axis < tensor.ndim; ++axis) {
    const tecc_dim* fresh = &spec->fresh[axis];
    const bool is_fixed = fresh->symbol == TECC_DIM_FIXED;
    tensor.shape[axis] = held       ? held[axis]
                         : is_fixed ? fresh->size
                                    : binding->symbols[fresh->symbol];
  }
  const operand op = {"state", index, &spec->tensor, &tensor};
  for (int32_t axis = 0; axis < tensor.ndim; ++axis) {
    TECC_TRY(bind_dimension(op, axis, binding->symbols));
  }
  return MODEL_OK;
}

int32_t tecc_bind_shapes(tecc_binding* binding, const model_tensor* inputs) {
  const tecc_program* program = &tecc_this_program;
  for (size_t i = 0; i < program->symbol_count; ++i) binding->symbols[i] = kUnbound;
  for (size_t i = 0; i < program->input_count; ++i) {
    const operand op = input_at(inputs, i);
    TECC_TRY(check_rank_and_sizes(op, &binding->inputs[i].bytes));
    for (int32_t axis = 0; axis < op.spec->rank; ++axis) {
      TECC_TRY(bind_dimension(op, axis, binding->symbols));
    }
  }
  for (size_t i = 0; i < program->state_count; ++i) TECC_TRY(bind_state_shape(binding, i));
  return program->output_shapes(binding->symbols, binding->output_shapes);
}

static int32_t check_output_shape(operand op, const int64_t* expected) {
  for (int32_t axis = 0; axis < op.spec->rank; ++axis) {
    if (expected[axis] != -1 && expected[axis] != op.tensor->shape[axis]) {
      return refuse(op, MODEL_WRONG_SHAPE, "expected shape %s, got %s",
                    tecc_shape_text(op.spec->rank, expected).chars, given_shape(op).chars);
    }
  }
  return MODEL_OK;
}

/* ---- Types and memory ---- */

static int32_t check_type(operand op) {
  const model_dtype expected = {op.spec->type_code, op.spec->type_bits, 1};
  const model_dtype given = op.tensor->dtype;
  if (given.code == expected.code && given.bits == expected.bits && given.lanes == 1) {
    return MODEL_OK;
  }
  return refuse(op, MODEL_WRONG_TYPE, "expected %s, got %s", tecc_type_text(expected).chars,
                tecc_type_text(given).chars);
}

static bool is_host(model_device device) {
  const int32_t type = device.device_type;
  return type == 0 || type == MODEL_DEVICE_CPU || type == MODEL_DEVICE_CUDA_HOST;
}

static int32_t check_device(operand op, int32_t device_id) {
  const model_device device = op.tensor->device;
  const int32_t type = device.device_type;
  if (is_host(device)) return MODEL_OK;
  if (tecc_this_program.backend->device_type == MODEL_DEVICE_CPU) {
    return refuse(op, MODEL_INVALID_ARGUMENT,
                  "expected host memory, as this is a cpu model, got device type %d", type);
  }
  if (!tecc_is_gpu(device)) {
    return refuse(op, MODEL_INVALID_ARGUMENT, "expected host or CUDA memory, got device type %d",
                  type);
  }
  if (device.device_id != device_id) {
    return refuse(op, MODEL_INVALID_ARGUMENT, "expected GPU %d, where this run is, got GPU %d",
                  device_id, device.device_id);
  }
  return MODEL_OK;
}

static int32_t check_strides(operand op) {
  const model_tensor* tensor = op.tensor;
  if (!tensor->strides) return MODEL_OK;
  int64_t dense = 1;
  for (int32_t axis = tensor->ndim - 1; axis >= 0; --axis) {
    if (tensor->shape[axis] != 1 && tensor->strides[axis] != dense) {
      return refuse(op, MODEL_INVALID_ARGUMENT,
                    "expected a dense row-major tensor of shape %s, with stride %" PRId64
                    " in dimension %d, got stride %" PRId64,
                    given_shape(op).chars, dense, axis, tensor->strides[axis]);
    }
    dense *= tensor->shape[axis];
  }
  return MODEL_OK;
}

static uintptr_t element_alignment(const tecc_tensor_spec* spec) {
  const unsigned parts = spec->type_code == MODEL_TYPE_COMPLEX ? 2 : 1;
  return spec->type_bits <= 8 ? 1 : spec->type_bits / 8 / parts;
}

/* Fills in the rest of a span whose `bytes` are set. */
static int32_t bind_memory(operand op, tecc_span* span) {
  const model_tensor* tensor = op.tensor;
  span->on_gpu = tecc_is_gpu(tensor->device);
  span->data = NULL;
  if (span->bytes == 0) return MODEL_OK;

  if (!tensor->data) return refuse(op, MODEL_INVALID_ARGUMENT, "data is NULL");
  uintptr_t start = 0;
  uintptr_t end = 0;
  if (__builtin_add_overflow((uintptr_t)tensor->data, tensor->byte_offset, &start) ||
      __builtin_add_overflow(start, span->bytes, &end)) {
    return refuse(op, MODEL_INVALID_ARGUMENT, "byte_offset %" PRIu64 " overflows the address",
                  tensor->byte_offset);
  }
  if ((start & (element_alignment(op.spec) - 1)) != 0) {
    return refuse(op, MODEL_INVALID_ARGUMENT,
                  "expected data aligned to %" PRIuPTR " bytes, got the address 0x%" PRIxPTR,
                  element_alignment(op.spec), start);
  }
  span->data = (char*)tensor->data + tensor->byte_offset;
  return check_strides(op);
}

/* The host and the GPUs share one address space, so the devices need not be compared. */
static const char* first_overlap(const tecc_span* span, const tecc_span* others,
                                 const tecc_tensor_spec* specs, size_t count) {
  const uintptr_t start = (uintptr_t)span->data;
  const uintptr_t end = start + (uintptr_t)span->bytes;
  for (size_t i = 0; i < count; ++i) {
    const uintptr_t other = (uintptr_t)others[i].data;
    if (other < end && start < other + (uintptr_t)others[i].bytes) return specs[i].name;
  }
  return NULL;
}

static int32_t bind_caller_buffer(tecc_binding* binding, operand op) {
  const tecc_program* program = &tecc_this_program;
  tecc_span* span = &binding->outputs[op.index];
  TECC_TRY(check_type(op));
  TECC_TRY(check_rank_and_sizes(op, &span->bytes));
  TECC_TRY(check_output_shape(op, binding->output_shapes[op.index]));
  TECC_TRY(bind_memory(op, span));

  const char* input = first_overlap(span, binding->inputs, program->inputs, program->input_count);
  if (input) return refuse(op, MODEL_INVALID_ARGUMENT, "its memory overlaps input '%s'", input);
  const char* output = first_overlap(span, binding->outputs, program->outputs, op.index);
  if (output) return refuse(op, MODEL_INVALID_ARGUMENT, "its memory overlaps output '%s'", output);
  return MODEL_OK;
}

int32_t tecc_bind_tensors(tecc_binding* binding, const model_tensor* inputs, model_tensor* outputs,
                          int32_t device_id) {
  const tecc_program* program = &tecc_this_program;
  for (size_t i = 0; i < program->input_count; ++i) TECC_TRY(check_type(input_at(inputs, i)));
  TECC_TRY(tecc_bind_shapes(binding, inputs));
  for (size_t i = 0; i < program->input_count; ++i) {
    TECC_TRY(check_device(input_at(inputs, i), device_id));
    TECC_TRY(bind_memory(input_at(inputs, i), &binding->inputs[i]));
  }

  binding->caller_outputs = outputs;
  for (size_t i = 0; i < program->output_count; ++i) {
    TECC_TRY(check_device(output_at(outputs, i), device_id));
    if (tecc_library_allocates(&outputs[i])) {
      binding->outputs[i] = (tecc_span){.on_gpu = tecc_is_gpu(outputs[i].device)};
    } else {
      TECC_TRY(bind_caller_buffer(binding, output_at(outputs, i)));
    }
  }
  return MODEL_OK;
}

int32_t tecc_bind_output(tecc_binding* binding, size_t index, const int64_t* shape) {
  const operand op = output_at(binding->caller_outputs, index);
  const int64_t bytes = tecc_tensor_bytes(op.spec, shape);
  if (bytes < 0) {
    return refuse(op, MODEL_WRONG_SHAPE, "these inputs give it the impossible shape %s",
                  tecc_shape_text(op.spec->rank, shape).chars);
  }
  if (!tecc_library_allocates(op.tensor)) return check_output_shape(op, shape);

  tecc_owned_tensor** owned = &binding->owned[index];
  TECC_TRY(tecc_owned_tensor_create(op.spec, shape, bytes, op.tensor->device, owned));
  binding->outputs[index].data = (*owned)->data;
  binding->outputs[index].bytes = bytes;
  return MODEL_OK;
}

int32_t tecc_bind_state_tensor(size_t index, const model_tensor* tensor, tecc_span* span) {
  const operand op = {"state", index, &tecc_this_program.states[index].tensor, tensor};
  if (!is_host(tensor->device)) {
    return refuse(op, MODEL_INVALID_ARGUMENT, "expected host memory, got device type %d",
                  tensor->device.device_type);
  }
  TECC_TRY(check_type(op));
  TECC_TRY(check_rank_and_sizes(op, &span->bytes));
  for (int32_t axis = 0; axis < op.spec->rank; ++axis) {
    if (op.spec->dims[axis].symbol == TECC_DIM_FIXED) TECC_TRY(bind_dimension(op, axis, NULL));
  }
  return bind_memory(op, span);
}

void tecc_binding_finish(tecc_binding* binding, bool succeeded) {
  for (size_t i = 0; i < tecc_this_program.output_count; ++i) {
    tecc_owned_tensor* owned = binding->owned[i];
    if (!owned) continue;
    if (succeeded) {
      binding->caller_outputs[i] = tecc_owned_tensor_view(owned, &tecc_this_program.outputs[i]);
    } else {
      tecc_owned_tensor_destroy(owned);
    }
    binding->owned[i] = NULL;
  }
}
