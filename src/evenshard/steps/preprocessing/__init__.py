"""The side of --normalize and --preprocess that needs no TensorFlow."""
