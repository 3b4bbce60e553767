"""The ops of ai.onnx.ml other than trees, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tecc
from tests.frontend.nodes import Const, Dynamic, cases, integers, ml_node, normal
from tests.harness import CompiledModel, ModelError, Refused, run, tool

ROWS = Dynamic(normal(21, 5), 0)
WITH_GAPS = np.float32([[np.nan, 1, -0.0], [0, np.nan, 2], [0, 0, 0], [-3, -1, -2]])
LARGE = 2**53 + 1


def floats(count):
    return normal(count).tolist()


def linear_classifier(classes, transform):
    weights = {"coefficients": floats(5 * classes), "intercepts": floats(classes)}
    labels = [7, -2, 40, 1][:classes]
    return ml_node(
        "LinearClassifier",
        ROWS,
        outputs=2,
        classlabels_ints=labels,
        post_transform=transform,
        **weights,
    )


def svm(count, kernel):
    vectors = {"support_vectors": floats(5 * count), "kernel_type": kernel}
    return vectors | {"kernel_params": [0.25, 0.5, 3.0]}


def svm_classifier(counts, kernel, with_probabilities=False):
    classes = len(counts)
    pairs = classes * (classes - 1) // 2
    platt = {"prob_a": (-1 - abs(normal(pairs))).tolist(), "prob_b": floats(pairs)}
    return ml_node(
        "SVMClassifier",
        ROWS,
        outputs=2,
        classlabels_ints=[5, 3, 8, 1][:classes],
        vectors_per_class=counts,
        coefficients=floats(sum(counts) * (classes - 1)),
        rho=(normal(pairs) / 10).tolist(),
        **svm(sum(counts), kernel),
        **(platt if with_probabilities else {}),
    )


@cases(
    scaler=ml_node("Scaler", ROWS, offset=floats(5), scale=floats(5)),
    scaler_of_integers=ml_node("Scaler", integers(-9, 9, 4, 3), offset=[0.5], scale=[2.0]),
    **{
        norm: ml_node("Normalizer", np.nan_to_num(WITH_GAPS), norm=norm)
        for norm in ("MAX", "L1", "L2")
    },
    binarizer=ml_node("Binarizer", np.float32([-1, 0.5, 0.6]), threshold=0.5),
    imputer=ml_node(
        "Imputer", WITH_GAPS, imputed_value_floats=floats(3), replaced_value_float=np.nan
    ),
    imputer_of_integers=ml_node(
        "Imputer",
        np.int64([[LARGE, LARGE - 1]]),
        imputed_value_int64s=[4],
        replaced_value_int64=LARGE,
    ),
    extractor=ml_node("ArrayFeatureExtractor", normal(2, 3, 5), Const([[4], [0]])),
    extractor_of_a_vector=ml_node(
        "ArrayFeatureExtractor", Const([10, 20, 35]), np.int64([2, 2, 0])
    ),
    vectorizer=ml_node("FeatureVectorizer", normal(3, 2), normal(3, 4), inputdimensions=[3, 2]),
    one_hot=ml_node("OneHotEncoder", np.float32([[2.5, 5], [9, 30]]), cats_int64s=[30, 2, 5]),
    encoder=ml_node(
        "LabelEncoder",
        np.arange(-40, 40),
        keys_int64s=[*range(33, -30, -3), LARGE],
        values_floats=floats(22),
        default_float=9.0,
    ),
    encoder_of_floats=ml_node(
        "LabelEncoder",
        WITH_GAPS,
        ml_opset=4,
        keys_floats=[np.nan, 0.0, -1.0],
        values_int64s=[LARGE, 6, 7],
        default_tensor=numpy_helper.from_array(np.int64([-5])),
    ),
    regressor=ml_node(
        "LinearRegressor", ROWS, targets=2, coefficients=floats(10), intercepts=floats(2)
    ),
    logistic=linear_classifier(2, "LOGISTIC"),
    softmax=linear_classifier(4, "SOFTMAX"),
    support_vector_regressor=ml_node(
        "SVMRegressor", ROWS, n_supports=9, coefficients=floats(9), rho=[0.5], **svm(9, "SIGMOID")
    ),
    one_class=ml_node(
        "SVMRegressor",
        ROWS,
        n_supports=9,
        coefficients=floats(9),
        rho=[0.0],
        one_class=1,
        **svm(9, "RBF"),
    ),
    two_classes=svm_classifier([4, 7], "LINEAR"),
    votes=svm_classifier([3, 1, 6, 2], "POLY"),
    two_probabilities=svm_classifier([4, 7], "RBF", with_probabilities=True),
    coupled_probabilities=svm_classifier([3, 1, 6, 2], "RBF", with_probabilities=True),
)
def test_op(load, case):
    model, inputs = case
    load(model).check(inputs)


def test_one_margin_gives_two_classes(load):
    x = np.float32([[2], [-1]])
    options = {"coefficients": [1.0], "intercepts": [0.0], "post_transform": "LOGISTIC"}
    model, _ = ml_node("LinearClassifier", x, outputs=2, classlabels_ints=[4, 9], **options)
    labels, scores = load(model).run(x)
    assert labels.tolist() == [9, 4]
    np.testing.assert_allclose(scores, 1 / (1 + np.exp(np.hstack([x, -x]))), rtol=1e-6)


def test_an_unknown_category_may_fail_the_run(compile_model):
    model, inputs = ml_node("OneHotEncoder", np.int64([5, 2]), cats_int64s=[2, 5], zeros=0)
    compiled = compile_model(model)
    compiled.check(inputs)
    with pytest.raises(ModelError, match="unknown category"):
        compiled.run(np.int64([5, 3]))


def zipped_classifier(labels):
    """As scikit-learn's converter ends a model."""
    are_names = isinstance(labels[0], str)
    weights = {"coefficients": [1.0, -1.0], "intercepts": [0.0, 0.0]}
    keys = ["classlabels_strings"] * 2 if are_names else ["classlabels_ints", "classlabels_int64s"]
    model, _ = ml_node("LinearClassifier", normal(2, 1), outputs=2, **weights, **{keys[0]: labels})
    graph = model.graph
    graph.node.append(helper.make_node("Identity", ["y0"], ["label"]))
    graph.node.append(
        helper.make_node("ZipMap", ["y1"], ["map"], domain="ai.onnx.ml", **{keys[1]: labels})
    )
    code = TensorProto.STRING if are_names else TensorProto.INT64
    maps = helper.make_map_type_proto(code, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    del graph.output[:]
    graph.output.append(helper.make_tensor_value_info("label", code, [2]))
    graph.output.append(helper.make_value_info("map", helper.make_sequence_type_proto(maps)))
    return model


@pytest.mark.parametrize("labels", [['*/ "é\\', "%s\n"], [-(2**63), 7]], ids=["names", "numbers"])
def test_labels_go_into_the_signature(labels, tmp_path):
    compiled = CompiledModel(zipped_classifier(labels), tmp_path, "cpu")
    model = tecc.load(compiled.library)
    chosen, scores = model(np.float32([[-2], [3]]))
    assert scores.tolist() == [[-2, 2], [3, -3]]
    assert list(model.outputs[1].labels) == compiled.report["outputs"][1]["labels"] == labels
    names = model.outputs[0].labels
    assert [names[k] if names else k for k in chosen] == labels[::-1]
    assert "labels map: [" in run(tool("tecc-run"), compiled.library).stdout
    run("cc", "-fsyntax-only", "-Werror", "-x", "c", tmp_path / "model.h")


def with_names(body):
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>
        m (int64[N, 1] k) => (string[N] y)
        <string[3] names = {{"red", "white", "rosé"}}, int64[1] flat = {{-1}}, bool yes = {{1}}>
        {{ {body} }}""")


@pytest.mark.parametrize(
    "look_up",
    [
        "ai.onnx.ml.ArrayFeatureExtractor(names, k)",
        "Gather(names, k)",
        """ai.onnx.ml.LabelEncoder<keys_int64s = [1, 0], values_strings = ["white", "red"],
            default_string = "rosé">(k)""",
    ],
    ids=["extractor", "gather", "encoder"],
)
def test_a_class_may_be_looked_up_in_strings(look_up, tmp_path):
    model = with_names(f"found = {look_up}  y = Reshape(found, flat)")
    loaded = tecc.load(CompiledModel(model, tmp_path, "cpu").library)
    chosen = loaded(np.int64([[2], [0], [1], [0]]))
    assert [loaded.outputs[0].labels[k] for k in chosen] == ["rosé", "red", "white", "red"]


@pytest.mark.parametrize(
    "body",
    [
        "y = Concat<axis = 0>(names, names)",
        "y = Gather(names, names)",
        """y = If<then_branch = a () => (string[3] b) { b = Identity(names) },
            else_branch = c () => (string[3] d) { d = Identity(names) }>(yes)""",
    ],
    ids=["joined", "indices", "branches"],
)
def test_strings_never_pass_for_their_numbers(body, tmp_path):
    with pytest.raises(Refused, match="strings can only be outputs"):
        CompiledModel(with_names(body), tmp_path, "cpu")


def test_nothing_may_compute_with_strings(tmp_path):
    model = zipped_classifier(["1", "2"])
    model.graph.node[1].CopyFrom(helper.make_node("Cast", ["y0"], ["label"], to=TensorProto.INT64))
    with pytest.raises(Refused, match="strings can only be outputs"):
        CompiledModel(model, tmp_path, "cpu")


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (ml_node("Scaler", ROWS, offset=floats(4), scale=floats(4)), "4 entries for 5 features"),
        (ml_node("LinearRegressor", ROWS, coefficients=floats(4)), "takes 4 features, and gets 5"),
        (ml_node("LinearRegressor", ROWS, targets=2, coefficients=floats(5)), "make no 2 rows"),
        (ml_node("LabelEncoder", np.int64([1]), keys_strings=["a"], values_int64s=[1]), "strings"),
    ],
)
def test_a_mistake_is_named(case, message, tmp_path):
    with pytest.raises(Refused, match=message):
        CompiledModel(case[0], tmp_path, "cpu")
