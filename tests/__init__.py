"""A regular package, or a folder of the same name that tf2onnx installs would be part of it."""
