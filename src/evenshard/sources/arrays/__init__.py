"""Arrays: .npy, .npz, and NumPy arrays in memory."""
