"""`model = "module:function"`: what it may name, and what the function must return."""

import sys

import numpy as np
import pytest

from fedtab.base.own_code import find_function
from fedtab.errors import FedtabError
from fedtab.networks.custom import build_custom

MODULE = "def build(inputs, outputs):\n    return inputs + outputs\n"
NOISY = "raise AssertionError('this module must not be imported')\n"


@pytest.fixture
def app(tmp_path, monkeypatch):
    """An app's root on the import path, after a folder of other packages."""
    for folder in ("app", "elsewhere"):
        (tmp_path / folder).mkdir()
        monkeypatch.syspath_prepend(tmp_path / folder)
    yield (tmp_path / "app").resolve()
    for name in [name for name in sys.modules if name.startswith("my_")]:
        del sys.modules[name]


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize("file", ["my_net.py", "my_nets/wide.py", "my_nets/__init__.py"])
def test_a_function_in_the_app_is_found(app, file):
    put(app / file, MODULE)
    module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    assert find_function(f"{module}:build", app)(2, 3) == 5


@pytest.mark.parametrize("name", ["os:getcwd", "keras.models:load_model", "my_absent:build"])
def test_a_module_outside_the_app_is_refused(app, name):
    with pytest.raises(FedtabError, match="the app has no module"):
        find_function(name, app)


@pytest.mark.parametrize("case", ["outside", "shadowed", "linked", "environment", "installed"])
def test_a_refused_module_is_not_imported(app, monkeypatch, case):
    root, outside = app, app.parent / "elsewhere" / "my_net.py"
    if case in ("outside", "shadowed"):
        put(outside, NOISY)
    if case == "shadowed":
        put(app / "my_net.py", MODULE)
    if case == "linked":
        put(app.parent / "target.py", NOISY)
        (app / "my_net.py").symlink_to(app.parent / "target.py")
    if case in ("environment", "installed"):
        packages = app / ".venv" / "lib" / "site-packages"
        put(packages / "my_net.py", NOISY)
        monkeypatch.syspath_prepend(packages)
        root = packages if case == "installed" else app
    with pytest.raises(FedtabError, match="the app has no module"):
        find_function("my_net:build", root)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        ("absent", "defines no function"),
        ("getcwd", "defines no function"),
        ("no_arguments", r"two arguments, \(inputs, outputs\)"),
        ("not_a_model", "must return a keras.Model, not list"),
        ("wrong_outputs", r"must map \[rows, 5\] to \[rows, 2\]"),
        ("wrong_inputs", r"must map \[rows, 5\] to \[rows, 2\]"),
        ("with_sigmoid", "can't use sigmoid"),
        ("with_lambda", "would not load in plain Keras"),
        ("with_own_activation", "would not load in plain Keras"),
        ("with_own_layer", "would not load in plain Keras"),
    ],
)
def test_an_unusable_function_is_refused_with_the_reason(function, reason):
    with pytest.raises(FedtabError, match=reason):
        build_custom(f"tests.networks:{function}", 5, 2)


def test_a_model_needs_no_input_layer():
    assert build_custom("tests.networks:unbuilt", 5, 2)(np.ones((3, 5))).shape == (3, 2)


def test_a_final_softmax_is_undone():
    logits = build_custom("tests.networks:normalised", 5, 3)(np.eye(5))
    np.testing.assert_allclose(np.exp(logits).sum(axis=1), 1, rtol=1e-5)
