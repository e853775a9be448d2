"""A build's steps, as plain functions. `transforms/` makes a Beam graph of them."""
