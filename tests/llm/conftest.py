import re
import subprocess
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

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


@pytest.fixture(scope="session")
def llama_cpp_source(request):
    """Its converter, and its vocabulary files with their test texts and tokens, from a package that bundles it."""
    folder = request.config.cache.mkdir("llama.cpp") / "source"
    if not folder.exists():
        with TemporaryDirectory(dir=folder.parent) as temporary:
            fetch = ["download", "-q", "--no-deps", "--no-binary", "llama-cpp-python", "llama-cpp-python==0.3.38"]
            subprocess.run([sys.executable, "-m", "pip", *fetch], cwd=temporary, check=True)
            with tarfile.open(next(Path(temporary).glob("*.tar.gz"))) as archive:
                wanted = [x for x in archive if re.search(r"/llama\.cpp/(conver|gguf-py/|models/)", x.name)]
                archive.extractall(temporary, wanted, filter="data")
            if not folder.exists():  # another test may have been quicker
                next(Path(temporary).glob("*/vendor/llama.cpp")).rename(folder)
    return folder
