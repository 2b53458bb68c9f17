"""Small helpers that need neither TensorFlow nor the rest of nasrun."""
