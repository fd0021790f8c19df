"""Keras models and the compiled loop that trains them: the only code that needs TensorFlow."""

import os
from collections.abc import MutableMapping


def isolate_keras(environment: MutableMapping[str, str]) -> None:
    """Set up a process of ours, before it imports Keras, to ignore the user's Keras settings."""
    for name in [name for name in environment if name.startswith(("KERAS_", "TF_USE_LEGACY_"))]:
        del environment[name]
    environment.update(KERAS_BACKEND="tensorflow", KERAS_HOME=os.devnull)  # So, no keras.json.
    environment.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    # On some CPUs oneDNN announces itself, whatever the log level.
    environment.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    # XLA's older code generator takes about a fifth less time over a loop, which then runs as fast.
    older = "--xla_backend_extra_options=xla_cpu_disable_new_fusion_emitters"
    environment.setdefault("XLA_FLAGS", older)
