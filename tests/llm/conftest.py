import pytest

from clinfer.models import FAMILIES
from tests.manual import ROOT, blocks


@pytest.fixture
def manuals_family():
    """Registers the family of the manual's sample."""
    (sample,) = (each for each in blocks(ROOT / "docs" / "extending.md", "python") if "clinfer.models" in each)
    exec(sample, {"__name__": "sample"})
    yield
    del FAMILIES["exaone4"]
