"""OCT-Converter's descriptions of the Topcon and Bioptigen formats."""

from importlib.metadata import distribution
from runpy import run_path
from types import SimpleNamespace


def layouts(name: str) -> SimpleNamespace:
    """Load one file of descriptions alone.

    Importing the package would need OpenCV and a display library, and its readers are of no use here: they load
    whole volumes, and those for Topcon call a function that NumPy 2.3 removed.
    """
    source = distribution("oct-converter").locate_file(f"oct_converter/readers/binary_structs/{name}_binary.py")
    return SimpleNamespace(**run_path(str(source)))
