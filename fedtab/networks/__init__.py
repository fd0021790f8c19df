"""Keras models and the compiled loop that trains them: the only code that needs TensorFlow."""

QUIET = {"TF_CPP_MIN_LOG_LEVEL": "2", "TF_ENABLE_ONEDNN_OPTS": "0"}
"""Environment for TensorFlow. On some CPUs oneDNN announces itself, whatever the log level."""
