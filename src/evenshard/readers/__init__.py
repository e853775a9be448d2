"""Datasets for NumPy, tf.data and PyTorch. Nothing here imports Beam."""
