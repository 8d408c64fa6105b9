"""The network and beam search, on tensors only.

Shapes: B batch size, T sequence length, E embedding size, H hidden size, Z latent size,
V vocabulary size. All sentences in a batch have the same length, so there is no padding or mask.
"""
