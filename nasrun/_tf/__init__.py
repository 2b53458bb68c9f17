"""Every private name of TensorFlow and Keras, the fast path, and the check of both."""
