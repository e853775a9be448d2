"""Plain functions on bytes and Arrow batches. Nothing here imports Beam or TensorFlow."""
