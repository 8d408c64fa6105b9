"""Exceptions whose messages are shown to users."""


class InputError(ValueError):
    """The input is invalid. The message names the cause and the remedy."""


class TrainingError(RuntimeError):
    """Training failed. The message names the cause and the state that is saved on disk."""
