"""Keras models and the compiled loop that trains them: the only code that needs TensorFlow."""
