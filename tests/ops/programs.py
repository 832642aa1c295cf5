"""Small models with control flow, sequences, functions and data-dependent shapes, in ONNX's text syntax."""

import json

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser
from ops.harness import f32, fed


class Program:
    """Each feed is a data set. ONNX Runtime gives the expected results."""

    def __init__(self, text, *feeds, opset=18):
        self.text, self.feeds, self.opset = text, feeds, opset

    def model(self):
        return parser.parse_model(
            f'<ir_version: 10, opset_import: ["": {self.opset}, "own": 1]>\n{self.text}'
        )

    def write(self, folder, with_results=True):
        model = self.model()
        folder.mkdir(parents=True)
        onnx.save(model, folder / "model.onnx")
        (folder / "data.json").write_text(json.dumps({"rtol": 1e-4, "atol": 1e-5}))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        peer = with_results and onnxruntime.InferenceSession(model.SerializeToString(), options)
        for number, feed in enumerate(self.feeds):
            data = folder / f"test_data_set_{number}"
            data.mkdir()
            inputs = [np.asarray(value) for value in feed]
            names = [port.name for port in model.graph.input]
            outputs = peer.run(None, dict(zip(names, inputs, strict=True))) if peer else []
            for kind, arrays in (("input", inputs), ("output", outputs)):
                for i, array in enumerate(arrays):
                    onnx.save_tensor(numpy_helper.from_array(array), data / f"{kind}_{i}.pb")
        return folder


def numbers(*shape):
    return "{" + ", ".join(f"{value:.4f}" for value in f32(*shape, low=-0.4, high=0.4).flat) + "}"


def trips(*counts, then=()):
    return [(fed(count), *then) for count in counts]


PROGRAMS = {
    "if_on_an_input": Program(
        """g (bool c, float[2,3] x) => (float[?,?] y) {
          e = Exp(x)
          y = If(c) <then_branch = a () => (float[?,?] t) { t = Transpose(e) },
                     else_branch = b () => (float[?,?] u) { u = Add(e, x) }>
        }""",
        *[(c, f32(2, 3)) for c in (True, False, True)],
    ),
    "if_on_data": Program(
        """g (float[N,40] x) => (float[N,40] y, float[N,40] e) <float zero = {0}> {
          e = Tanh(x)
          s = ReduceSum<keepdims = 0>(e)
          c = Greater(s, zero)
          r = If(c) <then_branch = a () => (float[N,40] t) { t = Mul(e, s) },
                     else_branch = b () => (float[N,40] u) { u = Sub(x, e) }>
          y = Add(r, e)
        }""",
        *[(f32(3, 40, low=low, high=low + 2),) for low in (-0.5, -1.5, 0)],
    ),
    "if_on_a_shape": Program(
        """g (float[N,M] x) => (float[N,M] y) <int64[1] one = {1}> {
          n = Shape<end = 1>(x)
          c = Equal(n, one)
          y = If(c) <then_branch = a () => (float[N,M] t) { t = Neg(x) },
                     else_branch = b () => (float[N,M] u) <float k = {3}> { u = Mul(x, k) }>
        }""",
        (f32(1, 4),),
        (f32(2, 4),),
    ),
    "subgraph_before_what_it_captures": Program(
        """g (bool c, float[3] x) => (float[3] y) {
          y = If(c) <then_branch = a () => (float[3] t) { t = Neg(e) },
                     else_branch = b () => (float[3] u) { u = Identity(e) }>
          e = Exp(x)
        }""",
        (True, f32(3)),
        (False, f32(3)),
    ),
    "counted_loop": Program(
        f"""g (int64 n, float[2,8] x) => (float[2,8] h, float[?,2,8] all, int64[?] steps)
            <float[8,8] w = {numbers(8, 8)}> {{
          e = Sigmoid(x)
          h, all, steps = Loop(n, "", x) <body = b (int64 i, bool c, float[2,8] p)
              => (bool d, float[2,8] q, float[2,8] r, int64 j) {{
            m = MatMul(p, w)
            s = Add(m, e)
            q = Tanh(s)
            r = Neg(q)
            j = Identity(i)
            d = Identity(c)
          }}>
        }}""",
        *trips(0, 1, 3, 9, 150, then=[f32(2, 8)]),
    ),
    "while_loop": Program(
        """g (bool go, float[5] x) => (float[5] y, float[?] sums) <float limit = {1000}, float k = {1.25}> {
          y, sums = Loop("", go, x) <body = b (int64 i, bool c, float[5] p) => (bool d, float[5] q, float s) {
            q = Mul(p, k)
            s = ReduceSum<keepdims = 0>(q)
            d = Less(s, limit)
          }>
        }""",
        (True, f32(5, low=1)),
        (False, f32(5)),
        (True, f32(5, low=900, high=990)),
    ),
    "short_loop_that_ends_early": Program(
        """g (float[70] x) => (float[70] y) <int64 n = {6}, bool go = {1}, float limit = {5}> {
          y = Loop(n, go, x) <body = b (int64 i, bool c, float[70] p) => (bool d, float[70] q) {
            q = Add(p, p)
            s = ReduceMax<keepdims = 0>(q)
            d = Less(s, limit)
          }>
        }""",
        (f32(70),),
        (f32(70, low=0, high=0.01),),
    ),
    "loop_that_swaps_and_passes_on": Program(
        """g (int64 n, float[3] x, float[3] z) => (float[3] a, float[3] b, float[3] f, int64 last, float k)
            <int64 start = {-1}, float one = {1}> {
          a, b, f, last, k = Loop(n, "", x, z, x, start, one)
              <body = l (int64 i, bool c, float[3] p, float[3] q, float[3] r, int64 j, float m)
              => (bool d, float[3] p2, float[3] q2, float[3] r2, int64 j2, float m2) {
            d = Identity(c)
            p2 = Identity(q)
            q2 = Identity(p)
            r2 = Identity(z)
            j2 = Identity(i)
            m2 = Constant<value = float {7}>()
          }>
        }""",
        *trips(11, 12, then=[f32(3), f32(3, low=5, high=6)]),
    ),
    "loop_that_grows": Program(
        """g (int64 n, float[20,4] x) => (float[?,4] y) <int64[1] zero = {0}, int64[1] one = {1}> {
          none = Slice(x, zero, zero)
          y = Loop(n, "", none) <body = b (int64 i, bool c, float[?,4] p) => (bool d, float[?,4] q) {
            d = Identity(c)
            from = Unsqueeze(i, zero)
            to = Add(from, one)
            row = Slice(x, from, to)
            e = Exp(row)
            q = Concat<axis = 0>(p, e)
          }>
        }""",
        *trips(2, 12, then=[f32(20, 4)]),
    ),
    "loop_that_only_appends": Program(
        """g (int64 n, float[3,70,2] x, float[1,4] w) => (float[3,?,2] y, float[?,4] z, float[?,4] own)
            <int64[1] zero = {0}, int64[1] one = {1}, int64[1] three = {3}> {
          none = Slice(x, zero, zero, one)
          all, z, own = Loop(n, "", none, w, w)
              <body = b (int64 i, bool c, float[3,?,2] p, float[?,4] r, float[?,4] t)
              => (bool d, float[3,?,2] q, float[?,4] s, float[?,4] u) {
            d = Identity(c)
            from = Unsqueeze(i, zero)
            count = Mod(from, three)
            to = Add(from, count)
            rows = Slice(x, from, to, one)
            q = Concat<axis = -2>(p, rows)
            number = Cast<to = 1>(i)
            row = Add(w, number)
            s = Concat<axis = 0>(r, row, w)
            sum = ReduceMean(t, zero)
            next = Add(sum, row)
            u = Concat<axis = 0>(t, next)
          }>
          y = Exp(all)
        }""",
        *trips(17, 18, 60, then=[f32(3, 70, 2), f32(1, 4)]),
    ),
    "loop_that_carries_what_it_read_back": Program(
        """g (int64 n, int64[1] k, float[4] x) => (float[?] y, float[?] z) <int64[1] zero = {0}> {
          last, y = Loop(n, "", k, x) <body = b (int64 i, bool c, int64[1] end, float[?] p)
              => (bool d, int64[1] same, float[?] q) {
            d = Identity(c)
            same = Identity(end)
            part = Slice(x, zero, end)
            q = Neg(part)
          }>
          z = Slice(x, zero, last)
        }""",
        *trips(10, then=[fed([3]), f32(4)]),
    ),
    "constant_loop": Program(
        """g (float[2] x) => (float[2] y) <int64 n = {100}, float[2] start = {1, 2}, float k = {1.01}> {
          w = Loop(n, "", start) <body = b (int64 i, bool c, float[2] p) => (bool d, float[2] q) {
            d = Identity(c)
            q = Mul(p, k)
          }>
          y = Mul(x, w)
        }""",
        (f32(2),),
    ),
    "constant_loop_too_long_to_fold": Program(
        """g (int64 x) => (int64 y) <int64 n = {1100}, int64 start = {0}> {
          w, all = Loop(n, "", start) <body = b (int64 i, bool c, int64 p) => (bool d, int64 q, int64 r) {
            d = Identity(c)
            q = Add(p, i)
            r = Identity(q)
          }>
          picked = Gather(all, x)
          y = Add(picked, w)
        }""",
        (fed(1050),),
        (fed(3),),
    ),
    "nested_loops_with_a_branch": Program(
        """g (int64 n, float[12,3] x) => (float[3] y) <float[3] start = {0, 0, 0}, float zero = {0}> {
          y = Loop(n, "", start) <body = outer (int64 i, bool c, float[3] p) => (bool d, float[3] q) {
            d = Identity(c)
            q = Loop(i, "", p) <body = inner (int64 j, bool e, float[3] r) => (bool f, float[3] s) {
              f = Identity(e)
              row = Gather(x, j)
              sum = ReduceSum<keepdims = 0>(row)
              up = Greater(sum, zero)
              s = If(up) <then_branch = a () => (float[3] t) { t = Add(r, row) },
                          else_branch = b () => (float[3] u) { u = Sub(r, row) }>
            }>
          }>
        }""",
        *trips(12, then=[f32(12, 3)]),
    ),
    "sequence_in_a_loop": Program(
        """g (float[N,3] x) => (float[N,3] y, int64 length) {
          rows = SplitToSequence<keepdims = 0>(x)
          n = SequenceLength(rows)
          none = SequenceEmpty()
          all = Loop(n, "", none) <body = b (int64 i, bool c, seq(float[3]) p)
              => (bool d, seq(float[3]) q) {
            d = Identity(c)
            row = SequenceAt(rows, i)
            e = Exp(row)
            q = SequenceInsert(p, e)
          }>
          y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
          length = SequenceLength(all)
        }""",
        (f32(2, 3),),
        (f32(13, 3),),
    ),
    "long_stack": Program(
        """g (float[3] x) => (float[512,3] y) <int64 n = {512}> {
          none = SequenceEmpty()
          last, all = Loop(n, "", x, none) <body = b (int64 i, bool c, float[3] h, seq(float[3]) p)
              => (bool d, float[3] k, seq(float[3]) q) {
            d = Identity(c)
            k = Add(h, x)
            q = SequenceInsert(p, k)
          }>
          y = ConcatFromSequence<axis = 0, new_axis = 1>(all)
        }""",
        (f32(3),),
    ),
    "sequence_edits": Program(
        """g (float[2,7] x, int64 at) => (float[2,?] y, float[2,?] z, float[2,?] v)
            <int64 three = {3}, int64[3] sizes = {2, 0, 5}, int64 back = {-1}> {
          parts = SplitToSequence<axis = -1>(x, three)
          fewer = SequenceErase(parts, at)
          n = Neg(x)
          more = SequenceInsert(fewer, n, back)
          y = ConcatFromSequence<axis = 1>(more)
          listed = SplitToSequence<axis = 1>(x, sizes)
          z = SequenceAt(listed, at)
          built = SequenceConstruct(z, x, n)
          front = SequenceErase(built)
          v = ConcatFromSequence<axis = -1>(front)
        }""",
        *[(f32(2, 7), fed(at)) for at in (0, 1, -1)],
    ),
    "unbind_as_pytorch_writes_it": Program(
        """g (float[3,2] x) => (float[2] y, float[1,2] z) <int64 one = {1}, int64[3] ones = {1, 1, 1}> {
          rows = SplitToSequence<keepdims = 0>(x, one)
          y = SequenceAt(rows, one)
          listed = SplitToSequence<keepdims = 0>(x, ones)
          z = SequenceAt(listed, one)
        }""",
        (f32(3, 2),),
    ),
    "sequence_map": Program(
        """g (float[6] x, float[1] k) => (float[6] y) <int64[2] sizes = {2, 4}> {
          parts = SplitToSequence(x, sizes)
          mapped = SequenceMap(parts, parts, k)
              <body = b (float[?] p, float[?] q, float[1] r) => (float[?] s) {
            m = Mul(p, q)
            s = Add(m, r)
          }>
          y = ConcatFromSequence<axis = 0>(mapped)
        }""",
        (f32(6), f32(1)),
    ),
    "optionals": Program(
        """g (float[3] x) => (float[3] y, bool has, bool lacks) {
          some = Optional(x)
          none = Optional<type = float[3]>()
          has = OptionalHasElement(some)
          lacks = OptionalHasElement(none)
          y = OptionalGetElement(some)
        }""",
        (f32(3),),
    ),
    "scan_along_axes_and_backwards": Program(
        """g (float[2,3] s, float[2,T,3] x, float[T,3] z)
            => (float[2,3] last, float[2,3,T] y, float[T,2,3] r) {
          last, y, r = Scan(s, x, z) <num_scan_inputs = 2, scan_input_axes = [1, -2],
              scan_input_directions = [1, 0], scan_output_axes = [-1, 0], scan_output_directions = [0, 1],
              body = b (float[2,3] p, float[2,3] u, float[3] v)
              => (float[2,3] q, float[2,3] m, float[2,3] n) {
            m = Mul(u, v)
            q = Add(p, m)
            n = Tanh(q)
          }>
        }""",
        *[(f32(2, 3), f32(2, length, 3), f32(length, 3)) for length in (1, 4, 70)],
    ),
    "scan_of_constant_layers": Program(
        f"""g (float[2,24] x) => (float[2,24] y) <float[10,24,24] w = {numbers(10, 24, 24)}> {{
          y = Scan(x, w) <num_scan_inputs = 1, body = b (float[2,24] p, float[24,24] v) => (float[2,24] q) {{
            m = MatMul(p, v)
            q = Tanh(m)
          }}>
        }}""",
        (f32(2, 24),),
        (f32(2, 24, low=0),),
    ),
    "scan_of_a_batch": Program(
        """g (int64[2] lengths, float[2,3] s, float[2,12,3] x) => (float[2,3] last, float[2,12,3] y) {
          last, y = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [1],
              body = b (float[3] p, float[3] u) => (float[3] q, float[3] n) {
            q = Add(p, u)
            n = Identity(q)
          }>
        }""",
        (fed([12, 2]), f32(2, 3), f32(2, 12, 3)),
        opset=8,
    ),
    "kernels_around_host_steps": Program(
        """g (float[N,50] x) => (float[?] y, float[N,50] z, float[N,3] best)
            <float half = {0.5}, int64[1] k = {3}> {
          s = Sigmoid(x)
          above = Greater(s, half)
          places = NonZero(above)
          rows = Transpose(places)
          picked = GatherND(s, rows)
          y = Log(picked)
          top, where = TopK(s, k)
          best = Neg(top)
          z = Add(s, x)
        }""",
        (f32(4, 50),),
        (f32(4, 50, low=-3, high=-1),),
        (f32(2, 50, low=-1, high=3),),
    ),
    "shape_from_a_sum": Program(
        """g (int64[80] mask, float[80,2] x) => (float[?,2] y) <int64[1] zero = {0}> {
          n = ReduceSum(mask)
          kept = Slice(x, zero, n)
          y = Exp(kept)
        }""",
        *[((np.arange(80) < count).astype(np.int64), f32(80, 2)) for count in (5, 0, 80)],
    ),
    "constants_with_one_name": Program(
        """g (float[2] x) => (float[2] y)
           <float[2] k = {1, 2}, float[2] k = {3, 4}, float[2] m = {5, 6}> {
          m = Constant<value = float[2] {7, 8}>()
          s = Add(x, k)
          y = Mul(s, m)
        }""",
        (f32(2),),
    ),
    "functions": Program(
        """g (float[2,3] x, float low) => (float[2,3] y, float[2,3] z, float[2,3] v) {
          y = own.Outer<slope = 0.5>(x, low)
          z = own.Outer(x)
          v = own.Flat(x)
        }
        <domain: "own", opset_import: ["": 18, "own": 1]>
        Outer <slope> (a, least) => (b) {
          t = own.Inner<alpha: float = @slope>(a)
          b = Clip(t, least)
        }
        <domain: "own", opset_import: ["": 18]>
        Inner <alpha> (a) => (b) { b = LeakyRelu<alpha: float = @alpha>(a) }
        <domain: "own", opset_import: ["": 18]>
        Flat <axis: int = 0> (a) => (b) { b = Softmax<axis: int = @axis>(a) }""",
        (f32(2, 3), np.float32(-0.3)),
    ),
    "loop_in_batches": Program(
        """g (int64 n, float[100,5] x, float[5] a)
            => (float[5] y, float[5] z, float[5] same, float[?,5] all) {
          b = Neg(a)
          y, z, same, all = Loop(n, "", a, b, a)
            <body = l (int64 i, bool c, float[5] p, float[5] q, float[5] k)
              => (bool d, float[5] r, float[5] s, float[5] kept, float[5] t) {
            d = Identity(c)
            row = Gather(x, i)
            kept = Identity(k)
            m = Mul(q, k)
            r = Tanh(m)
            s = Sub(row, p)
            t = Mul(p, q)
          }>
        }""",
        *trips(11, 34, 35, 36, 67, 100, 67, then=[f32(100, 5), f32(5)]),
    ),
    "loop_that_reshapes_what_it_carries": Program(
        """g (int64 n, float[2,3] a, float[1] start) => (float[?,?] y, float[1] total)
            <int64[2] swap = {1, 0}, int64 zero = {0}> {
          y, total = Loop(n, "", a, start) <body = l (int64 i, bool c, float[?,?] x, float[1] s)
              => (bool d, float[?,?] z, float[1] t) {
            d = Identity(c)
            shape = Shape(x)
            swapped = Gather(shape, swap)
            z = Reshape(x, swapped)
            row = Gather(x, zero)
            sum = ReduceSum(row)
            t = Add(s, sum)
          }>
        }""",
        *trips(20, 21, then=[f32(2, 3), f32(1)]),
    ),
    "loop_whose_values_become_one": Program(
        """g (int64 n, float[2] a, float[1] w) => (float[2] y, float[2] z, float[?] last)
            <int64[1] from = {0}, int64[1] to = {3}, int64 full = {3}, float rate = {0.1}> {
          y, z, last = Loop(n, "", a, a, w) <body = l (int64 i, bool c, float[2] p, float[2] q, float[?] v)
              => (bool d, float[2] r, float[2] s, float[?] window) {
            d = Identity(c)
            longer = Concat<axis = 0>(v, w)
            window = Slice(longer, from, to)
            length = Size(v)
            is_full = Equal(length, full)
            step = Mul(q, rate)
            r = Add(p, step)
            s = If(is_full) <then_branch = t () => (float[2] same) { same = Identity(r) },
                             else_branch = e () => (float[2] other) { other = Neg(r) }>
          }>
        }""",
        *trips(20, then=[f32(2), f32(1)]),
    ),
    "long_recurrence": Program(
        f"""g (float[t,2,3] x) => (float[t,2,2,4] y, float[2,2,4] h)
            <float[2,16,3] w = {numbers(2, 16, 3)}, float[2,16,4] r = {numbers(2, 16, 4)}> {{
          y, h = LSTM<hidden_size = 4, direction = "bidirectional">(x, w, r)
        }}""",
        *[(f32(length, 2, 3),) for length in (70, 12, 101)],
    ),
    "shared_growing_sequence": Program(
        """g (int64 n, float[40,3] x) => (float[?,3] y, float[?,3] before) {
          first = SplitToSequence<keepdims = 0>(x)
          rows = Loop(n, "", first) <body = l (int64 i, bool c, seq(float[3]) p)
              => (bool d, seq(float[3]) q) {
            d = Identity(c)
            row = Gather(x, i)
            result = Tanh(row)
            q = SequenceInsert(p, result)
          }>
          y = ConcatFromSequence<axis = 0, new_axis = 1>(rows)
          before = ConcatFromSequence<axis = 0, new_axis = 1>(first)
        }""",
        *trips(20, 20, then=[f32(40, 3)]),
    ),
    "many_parts_of_unknown_length": Program(
        "g (float[10,30] x) => (int64[1,?] y) {\n"
        + "".join(
            f"i{k} = Constant<value_int = {k}>() r{k} = Gather(x, i{k}) "
            f"p{k} = Relu(r{k}) n{k} = NonZero(p{k})\n"
            for k in range(10)
        )
        + f"y = Concat<axis = 1>({', '.join(f'n{k}' for k in range(10))}) }}",
        *[(f32(10, 30, low=low),) for low in (-2, -9, -40, -3)],
    ),
    "function_with_a_loop": Program(
        """g (int64 n, float[4] x) => (float[4] y) {
          t = own.Repeat<k = 0.5>(n, x)
          y = own.Repeat<k = 0.25>(n, t)
        }
        <domain: "own", opset_import: ["": 18]>
        Repeat <k> (n, a) => (b) {
          b = Loop(n, "", a) <body = l (int64 i, bool c, float[4] p) => (bool d, float[4] q) {
            d = Identity(c)
            factor = Constant<value_float: float = @k>()
            m = Mul(p, factor)
            q = Add(m, a)
          }>
        }""",
        *trips(10, then=[f32(4)]),
    ),
}
