"""The one error that means "the input is at fault, and the message says how"."""


class InputError(ValueError):
    """A scan, message, file, profile or setting that cannot be used. The command line exits 2 on it."""
