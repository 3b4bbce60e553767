"""Small decoders in the forms that exporters write, and ONNX Runtime as their reference."""

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

HEADS, SIZE, WORDS = 2, 16, 50
WIDTH = HEADS * SIZE
CACHE = f"float[batch, {HEADS}, past, {SIZE}]"
GROWN = f"float[batch, {HEADS}, total, {SIZE}]"


def make_model(text, opset=21, **more):
    random = np.random.default_rng(0)
    shapes = dict.fromkeys(("wq", "wk", "wv", "wo"), (WIDTH, WIDTH))
    shapes |= {"table": (WORDS, WIDTH), "head": (WIDTH, WORDS)}
    arrays = {
        name: random.normal(0, 0.3, shape).astype(np.float32) for name, shape in shapes.items()
    }
    arrays |= {"apart": np.array([0, 0, HEADS, SIZE]), "together": np.array([0, 0, WIDTH]), **more}
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "com.microsoft" : 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    used = [numpy_helper.from_array(a, name) for name, a in arrays.items() if name in text]
    model.graph.initializer.extend(used)
    return model


def heads(name, source, weight):
    return f"""{name}_flat = MatMul({source}, {weight})  {name}_apart = Reshape({name}_flat, apart)
        {name} = Transpose<perm = [0, 2, 1, 3]>({name}_apart)"""


def attend(name, q, k, v, mask=None):
    masking = f"Add({name}_dots, {mask})" if mask else f"Identity({name}_dots)"
    return f"""{name}_k = Transpose<perm = [0, 1, 3, 2]>({k})  {name}_dots = MatMul({q}, {name}_k)
        {name}_scores = {masking}  {name}_p = Softmax({name}_scores)
        {name}_mixed = MatMul({name}_p, {v})
        {name}_apart = Transpose<perm = [0, 2, 1, 3]>({name}_mixed)
        {name} = Reshape({name}_apart, together)"""


def with_concat():
    """As optimum writes it, with a mask of padding and of the future."""
    text = f"""g (int64[batch, count] ids, {CACHE} "past_key_values.0.key",
            int64[batch, total] mask, {CACHE} "past_key_values.0.value")
        => (float[batch, count, {WORDS}] logits,
            {GROWN} "present.0.key", {GROWN} "present.0.value") {{
        x = Gather(table, ids)
        {heads("q", "x", "wq")} {heads("k", "x", "wk")} {heads("v", "x", "wv")}
        "present.0.key" = Concat<axis = 2>("past_key_values.0.key", k)
        "present.0.value" = Concat<axis = -2>("past_key_values.0.value", v)
        first = Shape<start = 2, end = 3>("past_key_values.0.key")  start = Squeeze(first)
        last = Shape<start = 2, end = 3>("present.0.key")  end = Squeeze(last)
        own = Range(start, end, one)  own_rows = Unsqueeze(own, second)  all = Range(zero, end, one)
        is_past = LessOrEqual(all, own_rows)
        real = Cast<to = 9>(mask)  real_keys = Unsqueeze(real, middle)
        seen = And(is_past, real_keys)
        bias = Where(seen, shown, hidden)
        {attend("a", "q", '"present.0.key"', '"present.0.value"', "bias")}
        sum = Add(a, x)  rows = Reshape(sum, flat)  out = Gemm(rows, wo)
        shape = Shape(sum)  back = Reshape(out, shape)  y = LayerNormalization(back, gain)
        logits = MatMul(y, head) }}"""
    return make_model(
        text,
        zero=np.array(0),
        one=np.array(1),
        second=np.array([1]),
        middle=np.array([1, 2]),
        flat=np.array([-1, WIDTH]),
        shown=np.array(0, np.float32),
        hidden=np.array(-1e30, np.float32),
        gain=np.ones(WIDTH, np.float32),
    )


def with_group_query_attention():
    """As onnxruntime-genai's builder writes it, with a name for the size of a head."""
    cache = "float[batch, 1, past, size]"
    text = f"""g (int64[batch, count] ids, int64[batch, total] mask,
            {cache} "past_key_values.0.key", {cache} "past_key_values.0.value")
        => (float[batch, count, {WORDS}] logits,
            float[batch, 1, total, size] "present.0.key",
            float[batch, 1, total, size] "present.0.value") {{
        x = Gather(table, ids)  q = MatMul(x, wq)  k = MatMul(x, narrow_k)  v = MatMul(x, narrow_v)
        ones = ReduceSum<keepdims = 0>(mask, second)  ends = Sub(ones, one)
        lasts = Cast<to = 6>(ends)
        shape = Shape(mask)  length = Gather(shape, one)  length32 = Cast<to = 6>(length)
        a, "present.0.key", "present.0.value" = com.microsoft.GroupQueryAttention
            <num_heads = {HEADS}, kv_num_heads = 1, do_rotary = 1>
            (q, k, v, "past_key_values.0.key", "past_key_values.0.value", lasts, length32, cos, sin)
        logits = MatMul(a, head) }}"""
    random = np.random.default_rng(1)
    angles = np.outer(np.arange(400), 0.5 ** np.arange(SIZE // 2)).astype(np.float32)
    narrow = {f"narrow_{x}": random.normal(0, 0.3, (WIDTH, SIZE)).astype(np.float32) for x in "kv"}
    return make_model(
        text,
        one=np.array(1),
        second=np.array([1]),
        cos=np.cos(angles),
        sin=np.sin(angles),
        **narrow,
    )


def with_sliding_cache(window, has_whole_cache=True):
    """As in Gemma, a layer that sees only a window may stand beside one that sees all."""
    model = with_group_query_attention()
    graph = model.graph
    *_, whole, last = graph.node
    sliding = graph.node.add()
    sliding.CopyFrom(whole)
    for name, number in ("local_window_size", window), ("sliding_window_cache", 1):
        sliding.attribute.append(onnx.helper.make_attribute(name, number))
    for declarations, names in (graph.input, sliding.input), (graph.output, sliding.output):
        for declared in declarations[-2:]:
            own = declarations.add()
            own.CopyFrom(declared)
            own.name = declared.name.replace(".0.", ".1.")
            own.type.tensor_type.shape.dim[2].dim_param = "window"
            names[list(names).index(declared.name)] = own.name
        if not has_whole_cache:
            del declarations[-4:-2]
    sliding.input[0] = "a" if has_whole_cache else "q"
    sliding.output[0] = last.input[0] = "near"
    return model


def with_attention_op():
    text = f"""g (int64[batch, count] ids, {CACHE} past_key, {CACHE} past_value)
        => (float[batch, count, {WORDS}] logits, {GROWN} present_key, {GROWN} present_value) {{
        x = Gather(table, ids)  q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
        a, present_key, present_value = Attention
            <q_num_heads = {HEADS}, kv_num_heads = {HEADS}, is_causal = 1>
            (q, k, v, "", past_key, past_value)
        logits = MatMul(a, head) }}"""
    return make_model(text, opset=23)


def merged(passes_cross_cache_on=False):
    """A decoder of an encoder's states, with a branch for the first step and one for the rest."""
    cross = f"float[batch, {HEADS}, frames, {SIZE}]"

    def branch(x, own_cache, cross_cache, cross_keys):
        return f"""{x}_graph () => (float[batch, count, {WORDS}] {x}_logits, {GROWN} {x}_all,
                {cross} {x}_cross) {{
            {x}_x = Gather(table, ids)
            {heads(f"{x}_q", f"{x}_x", "wq")} {heads(f"{x}_k", f"{x}_x", "wk")}
            {x}_all = {own_cache}  {cross_cache}
            {attend(f"{x}_a", f"{x}_q", f"{x}_all", f"{x}_all")}
            {attend(f"{x}_b", f"{x}_q", cross_keys, cross_keys)}
            {x}_sum = Add({x}_a, {x}_b)  {x}_logits = MatMul({x}_sum, head) }}"""

    own, other = '"past_key_values.0.decoder.key"', '"past_key_values.0.encoder.key"'
    filled = heads("e_cross", "encoded", "wv")
    nothing = f"t_cross = Constant<value = float[0, {HEADS}, 1, {SIZE}] {{}}>()"
    nothing = f"t_cross = Identity({other})" if passes_cross_cache_on else nothing
    text = f"""g (int64[batch, count] ids, float[batch, frames, {WIDTH}] encoded,
            {CACHE} {own}, {cross} {other}, bool[1] use_cache_branch)
        => (float[batch, count, {WORDS}] logits, {GROWN} "present.0.decoder.key",
            {cross} "present.0.encoder.key") {{
        logits, "present.0.decoder.key", "present.0.encoder.key" = If<
            then_branch = {branch("t", f"Concat<axis = 2>({own}, t_k)", nothing, other)},
            else_branch = {branch("e", "Identity(e_k)", filled, "e_cross")}
        >(use_cache_branch) }}"""
    return make_model(text)


def recurrent():
    text = """g (float[count, batch, 5] x, float[1, batch, 8] h0, float[1, batch, 8] c0)
        => (float[count, 1, batch, 8] y, float[1, batch, 8] hn, float[1, batch, 8] cn) {
        y, hn, cn = LSTM<hidden_size = 8>(x, w_in, w_back, "", "", h0, c0) }"""
    random = np.random.default_rng(2)
    weights = {"w_in": (1, 32, 5), "w_back": (1, 32, 8)}
    return make_model(
        text, **{k: random.normal(0, 1, s).astype(np.float32) for k, s in weights.items()}
    )


def with_positions_from_the_end(rows):
    """As T5 takes its bias: a table with a row for each of `rows`, cut by `[-count:]`."""
    text = f"""g (int64[batch, count] ids, {CACHE} "past_key_values.0.key")
        => (float[batch, count, {WIDTH}] a, {GROWN} "present.0.key") {{
        count = Shape<start = 1>(ids)  past = Shape<start = 2, end = 3>("past_key_values.0.key")
        total = Add(past, count)  start = Neg(count)
        rows = Squeeze({rows})  numbers = Range(zero, rows, one)  all = Gather(table, numbers)
        positions = Slice(all, start, far)
        words = Gather(table, ids)  x = Add(words, positions)
        {heads("q", "x", "wq")} {heads("k", "x", "wk")}
        "present.0.key" = Concat<axis = 2>("past_key_values.0.key", k)
        {attend("a", "q", '"present.0.key"', '"present.0.key"')} }}"""
    return make_model(text, zero=np.array(0), one=np.array(1), far=np.array([2**63 - 1]))


class Stateless:
    """Passes the state in and out, as a caller would with no --state. It takes the same actions."""

    def __init__(self, model, fresh, growing=(), batch_axis=0):
        """`fresh` gives the tensors by name for a batch size."""
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        self._fresh, self._growing, self._batch_axis = fresh, growing, batch_axis
        self.tensors = None

    def __call__(self, **inputs):
        self.tensors = self.tensors or self._fresh(
            next(iter(inputs.values())).shape[self._batch_axis]
        )
        result, *nexts = self._session.run(None, inputs | self.tensors)
        for name, tensor in zip(self.tensors, nexts, strict=True):
            if tensor.size:
                self.tensors[name] = tensor
        return result

    def __getitem__(self, name):
        return self.tensors[name]

    def __setitem__(self, name, tensor):
        self.tensors[name] = tensor

    def reset(self):
        self.tensors = None

    def truncate(self, length):
        self.tensors |= {name: self.tensors[name][:, :, :length].copy() for name in self._growing}

    def reorder(self, samples):
        self.tensors = {name: t.take(samples, self._batch_axis) for name, t in self.tensors.items()}
