"""The one error that means "the input is at fault, and the message says how"."""


class InputError(ValueError):
    """A scan, message, file, profile or setting that cannot be used. The command line exits 2 on it."""


def needs_extra(job: str, extra: str) -> InputError:
    return InputError(f'{job} needs an extra. In your clone of octstream, run: pip install ".[{extra}]"')
