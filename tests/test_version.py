import re
from importlib import metadata
from pathlib import Path

import vacform


def test_version_matches_changelog_and_package_metadata():
    changelog = (Path(__file__).parents[1] / "CHANGELOG.md").read_text(encoding="utf-8")
    assert re.search(r"^## (.*)", changelog, re.MULTILINE)[1] == vacform.__version__ == metadata.version("vacform")
